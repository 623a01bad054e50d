"""OpenAI's own client, calm and then in bursts. Prints how its requests did, as it has timed them.

python openai_load.py URL FIRST_TOKEN_SECONDS TOKEN_SECONDS
"""

import asyncio
import json
import random
import sys
import time

import openai

TOKENS = 16
ROUNDS = 3


async def ask(client, prompt_length):
    """The seconds until the first token, and for each further one."""
    prompt = "".join(random.choices("abcdefgh", k=prompt_length))
    began, times = time.monotonic(), []
    stream = await client.chat.completions.create(
        model="tiny",
        messages=[{"role": "user", "content": prompt}],
        max_tokens=TOKENS,
        stream=True,
        extra_body={"ignore_eos": True, "grammar": "root ::= [a-z]+"},
    )
    async for chunk in stream:
        if chunk.choices and chunk.choices[0].delta.content:
            times.append(time.monotonic())
    assert len(times) == TOKENS, len(times)
    return times[0] - began, (times[-1] - times[0]) / (TOKENS - 1)


async def main(url, first_token, time_per_token):
    client = openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0)
    random.seed(1)
    seen = []
    for _ in range(ROUNDS):
        seen += [await ask(client, 10) for _ in range(60)]
        # A long prompt holds up the tokens of the answer beside it.
        burst = []
        for number in range(40):
            burst.append(asyncio.create_task(ask(client, 1500 if number % 4 == 1 else 10)))
            await asyncio.sleep(0.02)
        seen += await asyncio.gather(*burst)
    late = [(first > first_token, each > time_per_token) for first, each in seen]
    figures = {
        "requests": len(seen),
        "percentInTime": 100 * late.count((False, False)) / len(seen),
        "lateFirst": sum(first for first, _ in late),
        "slowOnly": late.count((False, True)),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], float(sys.argv[2]), float(sys.argv[3])))
