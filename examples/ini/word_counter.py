"""An agent that never imports sfa_logging: `logging.ini` sets it up, and `extra` fills the line."""

import logging.config
import re
import sys
from collections import Counter
from pathlib import Path

logging.config.fileConfig(Path(__file__).with_name("logging.ini"))
log = logging.getLogger("word_counter")

words = Counter(re.findall(r"\w{4,}", Path(sys.argv[1]).read_text(encoding="utf-8").lower()))
commonest = dict(words.most_common(3))
log.info("counted", extra={"outputSummary": commonest, "meta": {"words": words.total()}})
print(commonest)
