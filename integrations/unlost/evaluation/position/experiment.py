"""`probe`: moves the passage with the answer through the prompt, and asks the model at each position."""

from unlost.evaluation.position.question_data import QuestionSource
from unlost.evaluation.position.result import ProbeResult
from unlost.evaluation.position.tasks import Question, Task
from unlost.evaluation.position.trials import ProbeSettings, Trial, TrialSet, make_tasks
from unlost.placement.passages import Passage
from unlost.placement.placer import Placer


def probe(
    model: object,
    data: QuestionSource | None = None,
    *,
    items: int = 100,
    passages: int = 20,
    positions: int = 5,
    max_tokens: int = 64,
    temperature: float = 0,
    seed: int = 0,
) -> ProbeResult:
    """Measures how a model's accuracy depends on where the passage with the answer stands in the prompt.

    This is the experiment of Liu et al., "Lost in the Middle". Each question is asked once at every position, and once
    more with its passage alone. The default settings thus make 600 requests.

    Args:
        model: An `Endpoint`, a LangChain or LlamaIndex model, a function from a list of message dicts to the reply's
            text, or a `Runner` around one of those.
        data: A list of questions, or the path of a JSON or JSON Lines file of them. A question is a dict with the keys
            `question`, `answers`, `passage` and, optionally, `distractors`. By default, look-ups of random keys are
            generated.
        items: The largest number of questions to ask.
        passages: How many passages a prompt holds. Use as many as your app sends.
        positions: How many positions to try. They are evenly spread from the first passage to the last.
        max_tokens: The most tokens that a reply may have.
        temperature: The sampling temperature. At 0 the model gives its likeliest reply.
        seed: The seed that chooses the questions and their distractors.

    Returns:
        The accuracy at each position, and a `profile` to give to a post-processor.

    Raises:
        ConfigurationError: A setting is out of range, or the data has too few passages to fill a prompt.
        MessageError: A question in `data` is malformed.
        ModelError: The model cannot be reached, or refused a request.

    ```python
    from unlost.evaluation import probe


    def reads_only_the_ends(messages):
        instruction, *passages, question = messages[-1]["content"].split("\\n\\n")
        key = question.split()[-1].rstrip("?")
        for passage in (passages[0], passages[-1]):
            if passage.startswith(key):
                return passage
        return "I cannot find it."


    result = probe(reads_only_the_ends, items=30, passages=9, positions=3)
    print(result.table())
    ```

    ```output
    | Position   |   Correct |         Accuracy, % |     Against position 1 |   Prompt tokens |
    |:-----------|----------:|--------------------:|-----------------------:|----------------:|
    | 1          |     30/30 | 100.0 [88.6, 100.0] |                        |             124 |
    | 5          |      0/30 |     0.0 [0.0, 11.4] | -100.0 [-100.0, -81.7] |             124 |
    | 9          |     30/30 | 100.0 [88.6, 100.0] |      +0.0 [-8.7, +8.7] |             124 |
    | alone      |     30/30 | 100.0 [88.6, 100.0] |      +0.0 [-8.7, +8.7] |              46 |
    ```
    """
    settings = ProbeSettings(
        items=items, passages=passages, positions=positions, max_tokens=max_tokens, temperature=temperature, seed=seed
    )
    return PositionExperiment(model, data, settings).run()


class PositionExperiment(TrialSet):
    """Asks each question with its passage at each position, and with its passage alone."""

    def __init__(self, model: object, data: QuestionSource | None, settings: ProbeSettings) -> None:
        positions = settings.positions_to_try
        tasks = make_tasks(
            data, items=settings.items, passages=settings.passages, per_task=len(positions), seed=settings.seed
        )
        super().__init__(model, settings, _make_trials(tasks, positions))
        self._task_kind = "key-value" if data is None else "questions"

    def run(self) -> ProbeResult:
        answered, unfinished_count = self._ask_all()
        answers = tuple(answer for _, answer in answered)
        settings = {"task": self._task_kind, **self._settings.model_dump(exclude={"history"})}
        return ProbeResult(self._session.name, settings, answers, unfinished_count)


def _make_trials(tasks: list[Task], positions: list[int]) -> list[Trial]:
    # The passages go through the post-processors' own code. With no scores, best-first keeps the order given.
    placer = Placer(order="best-first", deduplicate=False, tokenizer=len)
    item_numbers: dict[Question, int] = {}
    trials = []
    for task in tasks:
        alone = [(question, None, [question.passage]) for question in task.questions]
        for question, position, passages in (*task.arrangements(positions), *alone):
            placed = placer.arrange([Passage(text) for text in passages], question.text).kept
            paragraphs = [task.instruction, *(passage.text for passage in placed), f"Question: {question.text}"]
            messages = [{"role": "user", "content": "\n\n".join(paragraphs)}]
            item = item_numbers.setdefault(question, len(item_numbers) + 1)
            trials.append(Trial(item, question, position, messages))
    return trials
