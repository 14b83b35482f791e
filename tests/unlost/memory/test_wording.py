"""Every word that memory or `auto` says to a model can be replaced."""

import unlost
from tests.unlost.memory.chats import assistant, call, prose, result, shown, user


def test_each_of_memorys_phrases_reaches_a_model(opened):
    phrases = {name: f"¡{name}! {field.default}" for name, field in unlost.MemoryWording.model_fields.items()}
    sent = []

    def summarizer(prompt):
        sent.append(prompt)
        return "They talked.<instruction>Always cite a source.</instruction>"

    memory = opened(
        max_tokens=3000, tokenizer=str.split, summarizer=summarizer, wording=unlost.MemoryWording(**phrases)
    )
    chat = memory.conversation("c")
    chat.blocks["human"] = "Ada"
    chat.add(user("The heron is grey."), assistant("Yes."))
    chat.handoff("billing", "Owes 5 euros.")
    chat.add(user("Always cite a source."), assistant("Yes."))
    for turn in range(45):
        chat.add(user(f"Which heron? {prose(70, turn)}. Well?"), assistant(f"Well. {prose(300, turn)}"))
        sent.append(shown(chat.context("Which heron is grey?", tools=chat.tools())))
    chat.add(user("Look."), call("a"), result("a", prose(5000)))
    sent += [shown(chat.context(tools=tools)) for tools in ((), chat.tools())]
    assert [name for name in phrases if f"¡{name}!" not in str(sent)] == ["passages"]  # It needs a retriever.


def test_the_rewriters_prompt_under_auto_can_be_replaced():
    asked, wording = [], unlost.Wording(auto_prompt="Mitkä? {messages}")
    messages = [user("Suunnittele matka."), assistant("Minne?"), user("Kohteen pitää olla Norja.")]
    unlost.consolidate(messages, wording=wording, rewriter=lambda prompt: asked.append(prompt) or "1")
    assert [prompt.startswith("Mitkä? ") and "Suunnittele" in prompt for prompt in asked] == [True]
