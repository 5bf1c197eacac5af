import asyncio
import json

import litellm

messages = [{"role": "user", "content": "Add 1 and 2"}]
while True:
    response = asyncio.run(litellm.acompletion(model="gpt-4o", messages=messages))
    reply = response.choices[0].message
    if not reply.tool_calls:
        break
    messages.append(reply)
    for call in reply.tool_calls:
        result = sum(json.loads(call.function.arguments).values())
        messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})
print(reply.content)
