// An agent that knows nothing of sfa-logging. It calls tools until the model has an answer.
import OpenAI from "openai";

const client = new OpenAI({ maxRetries: 1 });
const messages = [{ role: "user", content: process.argv[2] }];
const tools = [{ type: "function", function: { name: "add", parameters: { type: "object" } } }];

try {
  for (;;) {
    const options = { model: "local", messages, tools, stream_options: { include_usage: true } };
    const { content, tool_calls } = await client.chat.completions.stream(options).finalMessage();
    if (!tool_calls?.length) {
      console.log(content);
      break;
    }
    messages.push({ role: "assistant", tool_calls });
    for (const call of tool_calls) {
      const { a, b } = JSON.parse(call.function.arguments);
      messages.push({ role: "tool", tool_call_id: call.id, content: String(a + b) });
    }
  }
  console.log((await client.responses.create({ model: "local", input: "Bye" })).output_text);
} catch (error) {
  console.log(error.constructor.name, error.message);
  process.exitCode = 1;
}
