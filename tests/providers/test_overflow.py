import pytest

from unlost.providers.overflow import RETRY_SHARE, is_overflow, smaller_limit

# Providers' wordings, all with a window of 4096, a prompt of 8000 and, where it is named, a reply of 96.
WITH_REPLY = [
    "This model's maximum context length is 4096 tokens. However, you requested 8096 tokens (8000 in the messages, "
    "96 in the completion). Please reduce the length of the messages or completion.",
    "This model's maximum context length is 4096 tokens, however you requested 8096 tokens (8000 in your prompt; "
    "96 for the completion).",
    "input length and `max_tokens` exceed context limit: 8000 + 96 > 4096, decrease input length or `max_tokens`",
    "This model's maximum context length is 4096 tokens. However, you requested 96 output tokens and your prompt "
    "contains 8000 input tokens, for a total of 8096 tokens.",
    "'max_tokens' or 'max_completion_tokens' is too large: 96. This model's maximum context length is 4096 tokens "
    "and your request has 8000 input tokens (96 > 4096 - 8000).",
]
WITHOUT_REPLY = [
    "This model's maximum context length is 4096 tokens. However, your messages resulted in 8000 tokens.",
    "Input tokens exceed the configured limit of 4,096 tokens. Your messages resulted in 8,000 tokens.",
    "prompt is too long: 8000 tokens > 4096 maximum",
    "The input token count (8000) exceeds the maximum number of tokens allowed (4096).",
    "Prompt contains 8000 tokens and 0 draft tokens, too large for model with 4096 maximum context length",
    "The decoder prompt (length 8000) is longer than the maximum model length of 4096.",
    "The prompt (total length 8000) is too long to fit into the model (context length 4096).",
    "request (8000 tokens) exceeds the available context size (4096 tokens), try increasing it",
    "{'type': 'exceed_context_size_error', 'n_prompt_tokens': 8000, 'n_ctx': 4096}",
    "Requested tokens (8000) exceed context window of 4096",
    "This endpoint's maximum context length is 4096 tokens. However, you requested about 8000 tokens "
    "(8000 of text input).",
    "This model's maximum prompt length is 4096 but the request contains 8000 tokens.",
    "Unable to submit request because the input token count is 8000 but model only supports up to 4096. Reduce the "
    "input token count and try again.",
]
# vLLM's wordings that give the window and the reply, and no count of the prompt.
WITHOUT_A_COUNT = [
    "This model's maximum context length is 4096 tokens. However, you requested 96 output tokens and your prompt "
    "contains at least 4001 input tokens, for a total of at least 4097 tokens.",
    "This model's maximum context length is 4096 tokens. However, you requested 96 output tokens and your prompt "
    "contains at least 4,500 input tokens.",
    "This model's maximum context length is 4096 tokens. However, you requested 96 output tokens and your prompt "
    "contains 600000 characters (more than 512000 characters, which is the upper bound for 4000 input tokens).",
    "You passed 4001 input tokens and requested 96 output tokens. However, the model's context length is only 4096 "
    "tokens, resulting in a maximum input length of 4000 tokens.",
    "You passed 600000 input characters and requested 96 output tokens. However, the model's context length is only "
    "4096 tokens, resulting in a maximum input length of 4000 tokens (at most 512000 characters).",
]
WITHOUT_NUMBERS = [
    "Your input exceeds the context window of this model. Please adjust your input and try again.",
    "(ValidationException) when calling the Converse operation: Input is too long for requested model.",
    "Please reduce the length of the messages or completion.",
    "the input length exceeds the context length (status code: 400)",
    "prompt too long; exceeded max context length by 3904 tokens",
]
OTHER = [
    "Request too large for gpt-4o in organization org-1 on tokens per min (TPM): Limit 30000, Requested 40000.",
    "Request too large for model `llama` on tokens per minute (TPM): Limit 6000, please reduce your message size",
    "This request would exceed the rate limit of 20,000 input tokens per minute. Please reduce the prompt length.",
    "An error occurred (ThrottlingException): Too many tokens, please wait before trying again.",
    "429 RESOURCE_EXHAUSTED. Quota exceeded: input token count exceeds the free tier",
    "max_tokens is too large: 9000. This model supports at most 4096 completion tokens.",
    "Invalid 'tools[0].function.description': string too long.",
    "Unable to submit request because it has 20 images but model only supports up to 16.",
    "context deadline exceeded",
    "",
]


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        *((message, 2700) for message in WITH_REPLY),
        *((message, 2488) for message in WITHOUT_REPLY),
        *((message, int(6000 * RETRY_SHARE)) for message in WITHOUT_NUMBERS),
        ("The input token count exceeds the maximum number of tokens allowed 4096.", 3317),
    ],
)
def test_an_overflow_gives_a_limit_in_our_own_tokens(message, limit):
    error = RuntimeError(f"Error code: 400 - {message}")
    assert is_overflow(error)
    assert smaller_limit(error, 6000) == limit


@pytest.mark.parametrize("message", WITHOUT_A_COUNT)
@pytest.mark.parametrize("sent", [6000, 150_000])
def test_without_a_count_of_the_prompt_the_retry_aims_at_the_window(message, sent):
    error = RuntimeError(message)
    error.body = {"message": message}
    assert is_overflow(error)
    assert smaller_limit(error, sent) == 3600


@pytest.mark.parametrize("message", OTHER)
def test_other_errors_are_not_overflows(message):
    assert not is_overflow(RuntimeError(message))


def test_the_code_the_class_or_the_cause_is_enough():
    class ContextOverflowError(Exception):
        pass

    class ProviderError(ContextOverflowError):
        pass

    coded, wrapped = RuntimeError("Bad request"), RuntimeError("The step failed")
    coded.code = "context_length_exceeded"
    wrapped.__cause__ = coded
    assert all(map(is_overflow, [coded, wrapped, ProviderError()]))


def test_an_http_clients_error_is_read_from_its_response():
    httpx = pytest.importorskip("httpx")
    response = httpx.Response(
        400, json={"message": WITHOUT_REPLY[4]}, request=httpx.Request("POST", "http://localhost")
    )
    with pytest.raises(httpx.HTTPStatusError) as raised:
        response.raise_for_status()
    assert is_overflow(raised.value)


@pytest.mark.parametrize(
    "message", [*WITH_REPLY, "exceed context limit: 10 + 9000 > 4096", "prompt is too long: 0 tokens > 0"]
)
@pytest.mark.parametrize("sent", [2, 100, 10**6])
def test_the_limit_is_always_smaller_and_positive(message, sent):
    assert 0 < smaller_limit(RuntimeError(message), sent) < sent


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        ("prompt tokens (12000) exceed model maximum (6000) for some.model", 2430),
        ("Your request exceeded model token limit: 6000 (requested: 12000)", 2430),
        ("Range of input length should be [1, 4000]", 3240),
        ("invalid params, context window exceeds limit", 4200),
        ("Prompt exceeds max length", 4200),
        ("request_too_large: Request exceeds the maximum size", 4200),
        ("Input Tokens Exceeded: Number of input tokens exceeds maximum length.", 4200),
    ],
)
def test_other_services_wordings(message, limit):
    assert is_overflow(RuntimeError(message))
    assert smaller_limit(RuntimeError(message), 6000) == limit
