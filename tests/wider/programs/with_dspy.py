import os

import dspy

dspy.configure(lm=dspy.LM("openai/gpt-4o", api_base=os.environ["OPENAI_BASE_URL"], cache=False))
print(dspy.Predict("question -> answer")(question="Add 1 and 2").answer)
