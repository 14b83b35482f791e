"""A double of Gemini 3's generateContent.

[signatures] https://docs.cloud.google.com/vertex-ai/generative-ai/docs/thought-signatures
[order]      the refusals reported in https://github.com/google-gemini/gemini-cli/issues/11814 and /pull/2120
[schema]     the refusal reported in https://github.com/felinics/Memoh/issues/620
"""

import base64
import json

from tests.providers.double import Double, require

SIGNATURE = base64.b64encode(b"signed").decode()
TOO_LONG = "The input token count ({size}) exceeds the maximum number of tokens allowed ({window})."


class Gemini(Double):
    def answer(self, body):
        declared = [one for tool in body.get("tools", ()) for one in tool["functionDeclarations"]]
        schemas = json.dumps([one.get("parameters") for one in declared]).lower().replace("_", "")
        require("additionalproperties" not in schemas, 'Unknown name "additionalProperties"')  # [schema]
        self.check(body["contents"])
        size = self.measure([body["contents"], body.get("systemInstruction"), declared], TOO_LONG)
        text, call = self.next_move([one["name"] for one in declared])
        part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": text}
        content = {"role": "model", "parts": [{**part, "thoughtSignature": SIGNATURE}]}
        usage = {"promptTokenCount": size, "candidatesTokenCount": 9, "totalTokenCount": size + 9}
        return {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}

    def check(self, contents):
        role, calls, unsigned = "model", [], False
        for content in contents:
            results = [part for part in content["parts"] if "functionResponse" in part]
            require(len(results) == len(calls), "function responses must equal the function calls")  # [order]
            calls = [part for part in content["parts"] if "functionCall" in part]
            require(not calls or role != "model", "a function call must follow a user turn or a response")  # [order]
            role = content["role"]
            asks = role == "user" and not results
            unsigned = not asks and (unsigned or bool(calls and calls[0].get("thoughtSignature") != SIGNATURE))
        require(not unsigned, "Function call is missing a thought_signature")  # [signatures]: in the current turn.
