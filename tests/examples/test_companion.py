from tests.openai_server import OpenAIServer


def test_remembers_one_user_across_restarts(run):
    with OpenAIServer() as server:
        first = run("companion", server, ["My parrot is called Quill.", "/remember I live in Bergen."], "--user", "ada")
        second = run("companion", server, ["What is my parrot called?"], "--user", "ada")
        other = run("companion", server, ["What is my parrot called?"], "--user", "bo")
    assert ["Welcome back." in printed.out for printed in (first, second, other)] == [False, True, False]
    _, ada, bo = (str(request["messages"]) for request in server.requests)
    assert "Quill" in ada and "Bergen" in ada
    assert "Quill" not in bo and "Bergen" not in bo


def test_a_note_that_is_too_long_is_refused_and_the_chat_goes_on(run):
    with OpenAIServer(["Still here."]) as server:
        printed = run("companion", server, ["/remember " + "word " * 1000, "Hello?"])
    assert "'human'" in printed.out and printed.out.endswith("Still here.\n")
    assert "word word" not in str(server.requests)
