"""Anchors divide a conversation into phases, which can be listed and read, and whose states can be found again."""

import pytest

import unlost
from tests.replays import replayed
from tests.unlost.memory.chats import assistant, section, shown, user
from unlost.cli.main import main

STATE = "The cutover is on 14 March, with rollback ticket OPS-4417."
PLANNING = [user("Let us plan the move."), assistant("Ready.")]
BUILDING = [user("Start building."), assistant("Done.")]


@pytest.fixture
def memory(opened, tmp_path):
    return opened(tmp_path / "chat.db", max_tokens=4000)


def in_three_phases(memory):
    chat = memory.conversation("c")
    chat.add(*PLANNING)
    chat.handoff("build", STATE)
    chat.add(*BUILDING)
    chat.handoff("review", "The build is finished.")
    return chat


@pytest.fixture
def chat(memory):
    return in_three_phases(memory)


def tool(chat, name, **arguments):
    return next(one for one in chat.tools() if one.name == name)(arguments)


def test_the_app_lists_the_phases_and_reads_each(opened, database):
    memory = opened(database)
    assert memory.conversation("empty").phases() == []
    chat = in_three_phases(memory)
    listed = [(phase.number, phase.name, phase.state) for phase in chat.phases()]
    assert listed == [(1, "start", ""), (2, "build", STATE), (3, "review", "The build is finished.")]
    assert [chat.history(phase=number) for number in (1, 2, 3)] == [PLANNING, BUILDING, []]
    with pytest.raises(unlost.ConfigurationError, match="from 1 to 3"):
        chat.history(phase="build")


def test_a_turn_that_hands_off_belongs_to_the_new_phase(chat):
    chat.add(user("Now deploy."))
    chat.handoff("deploy")
    assert (chat.history(phase=3), chat.history(phase=4)) == ([], [user("Now deploy.")])
    assert chat.recent() == [user("Now deploy.")]


def test_a_model_lists_and_reads_the_phases_since_the_last_reset(chat):
    assert "build (handle phase-2)" in tool(chat, "read_result", handle="phases")
    page = tool(chat, "read_result", handle="phase-2")
    assert STATE in page and "user: Start building." in page and "plan the move" not in page
    chat.reset()
    assert "build" not in tool(chat, "read_result", handle="phases")
    assert tool(chat, "read_result", handle="phase-2").startswith("Error: There is no phase 2.")
    assert "OPS-4417" not in tool(chat, "conversation_search", query="rollback ticket")


def test_inspect_lists_the_anchors_and_prints_a_phase(chat, tmp_path, capsys):
    assert main(["inspect", str(tmp_path / "chat.db"), "c"]) == 0
    assert "(--phase 2)" in capsys.readouterr().out
    assert main(["inspect", str(tmp_path / "chat.db"), "c", "--phase", "2"]) == 0
    printed = capsys.readouterr().out
    assert STATE in printed and "assistant: Done." in printed and "Ready." not in printed


def test_an_earlier_state_is_found_and_recalled_and_the_current_one_is_not_repeated(memory, chat):
    (hit,) = chat.search("rollback ticket")
    assert (hit.role, hit.name, hit.text, chat.read(hit.handle).text) == ("handoff", "build", STATE, STATE)
    assert f"handoff (build): {STATE}" in tool(chat, "conversation_search", query="rollback ticket")

    chat.add(user("Is the build finished, and which rollback ticket has the cutover?"))
    context = chat.context()
    assert f"handoff (build): {STATE}" in section(context, "recalled_messages")
    assert shown(context).count("The build is finished.") == 1
    chat.add(assistant("OPS-4417."))
    assert replayed(memory, "c") == [[message["content"] for message in context.messages]]


def test_a_forgotten_message_is_not_found_in_a_state_that_quoted_it(memory):
    chat = memory.conversation("c")
    chat.add(user("The safe opens with the code 7741-2290."), assistant("Noted."))
    chat.handoff("next", "The safe opens with the code 7741-2290.")
    assert len(chat.search("safe code")) == 2
    memory.forget(conversation="c", message=1)
    assert chat.search("safe code") == []


def test_forget_takes_its_quotation_out_of_a_state_or_by_a_hits_handle_all_of_it(opened):
    memory = opened(max_tokens=4000)
    chat = memory.conversation("c")
    chat.add(user("My passport number is X1234567Z."), assistant("Noted."))
    chat.handoff("build", "The rollback ticket is OPS-4417. Passport X1234567Z.")
    assert chat.search("rollback ticket")

    memory.forget(conversation="c", message=1)
    [hit] = chat.search("rollback ticket")
    assert "OPS-4417" in hit.text and "X1234567Z" not in hit.text

    memory.forget(conversation="c", message=hit.handle)
    assert chat.search("rollback ticket") == []
    assert "OPS-4417" not in repr(chat.phases()) + repr(chat.context("Which ticket?").messages)


def test_a_phase_says_what_began_it_and_which_handles_it_holds():
    with unlost.Memory() as memory:
        chat = memory.conversation("c")
        chat.add({"role": "user", "content": "Plan it."}, {"role": "assistant", "content": "Planned."})
        chat.handoff("build", "The plan stands.")
        chat.add({"role": "user", "content": "Build it."}, {"role": "assistant", "content": "Built."})
        chat.reset()
        chat.add({"role": "user", "content": "Hello."})
        phases, handles = chat.phases(), [message.handle for message in chat.messages()]
    assert [phase.is_reset for phase in phases] == [False, False, True]
    assert [phase.at for phase in phases] == sorted(phase.at for phase in phases)
    held = [[handle for handle in handles if phase.first <= handle <= phase.last] for phase in phases]
    assert held == [handles[:2], handles[2:4], handles[4:]]
