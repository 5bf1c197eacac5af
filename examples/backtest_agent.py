"""A trading backtest that leaves a full checkpoint, with no key and no network.

    python examples/backtest_agent.py --checkpoint-dir checkpoints --days 500

`advise` stands where a model would: it reads the same prompt and answers by a fixed rule.
"""

import argparse
import csv
import json
import random
import statistics
import tempfile
from pathlib import Path

import sfa_logging

ROUNDS = 4
FEE = 0.001
run = sfa_logging.current_run()


def make_prices(days: int, seed: int) -> list[float]:
    """Return a random walk whose trend turns every 60 days."""
    dice, prices, trend = random.Random(seed), [100.0], 0.0
    for day in range(days - 1):
        trend = dice.gauss(0, 0.003) if day % 60 == 0 else trend
        prices.append(prices[-1] * (1 + dice.gauss(trend, 0.01)))
    return prices


def equity_curve(prices: list[float], window: int) -> list[float]:
    """Hold the asset on each day after one on which it closed above its moving average."""
    equity, was_holding = [prices[0]], False
    for day in range(1, len(prices)):
        holds = day >= window and prices[day - 1] > statistics.fmean(prices[day - window : day])
        gain = prices[day] / prices[day - 1] if holds else 1
        equity.append(equity[-1] * gain * (1 - FEE * (holds != was_holding)))
        was_holding = holds
    return equity


def advise(messages: list[dict[str, str]]) -> str:
    tried = [json.loads(each["content"]) for each in messages[1:] if each["role"] == "user"]
    return json.dumps({"window": tried[-1]["window"] * 2 if tried else 5})


def tune(prices: list[float]) -> int:
    messages = [{"role": "user", "content": 'Propose a moving average as {"window": days}.'}]
    returns: dict[int, float] = {}
    for _ in range(ROUNDS):
        with run.step("Try another window"):
            with run.llm("rule-based", request={"messages": messages}) as call:
                advice = advise(messages)
                call.set_output(advice, cost=0)
            window = json.loads(advice)["window"]
            with run.tool("backtest", {"window": window}) as tool:
                returns[window] = round(equity_curve(prices, window)[-1] / prices[0] - 1, 4)
                tool.set_output(returns[window])
        print(f"window {window:2}: {returns[window]:+.1%}")
        result = json.dumps({"window": window, "return": returns[window]})
        messages += [{"role": "assistant", "content": advice}, {"role": "user", "content": result}]
    return max(returns, key=returns.__getitem__)


def plot(curves: dict[str, list[float]]) -> str:
    """Return an SVG with one line for each colour."""
    top = max(map(max, curves.values())) * 1.05
    lines = []
    for colour, values in curves.items():
        step = 600 / len(values)
        points = (f"{day * step:.1f},{300 * (1 - y / top):.1f}" for day, y in enumerate(values))
        lines.append(f'<polyline fill="none" stroke="{colour}" points="{" ".join(points)}"/>')
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 600 300">{"".join(lines)}</svg>'


def report(prices: list[float], equity: list[float]) -> None:
    # The checkpoint copies an artifact at once, so a temporary folder will do.
    with tempfile.TemporaryDirectory() as folder:
        table, picture = Path(folder, "equity.csv"), Path(folder, "equity.svg")
        with table.open("w", newline="", encoding="utf-8") as file:
            rows = ((day, f"{prices[day]:.2f}", f"{y:.2f}") for day, y in enumerate(equity))
            csv.writer(file).writerows([("day", "price", "equity"), *rows])
        picture.write_text(plot({"grey": prices, "green": equity}), encoding="utf-8")
        run.artifact(table, description="Price and equity by day")
        run.artifact(picture, description="The strategy in green, the asset in grey")


def main() -> None:
    parser = argparse.ArgumentParser(description="Tune a moving-average strategy.")
    parser.add_argument("--days", type=int, default=500)
    parser.add_argument("--seed", type=int, default=7)
    sfa_logging.add_arguments(parser)
    args = parser.parse_args()
    if args.days < 2:
        parser.error("--days must be at least 2")
    sfa_logging.configure(args, agent="backtest", version="1.0.0", checkpoint_dir="checkpoints")

    with run.node("load"):
        prices = make_prices(args.days, args.seed)
    run.edge("load", "tune", outcome=f"{len(prices)} days")
    with run.node("tune", type="react", max_iterations=ROUNDS) as node:
        window = tune(prices)
        node.set_output(window)
    run.edge("tune", "report", outcome=f"window {window}")
    with run.node("report"):
        equity = equity_curve(prices, window)
        report(prices, equity)
    summary = f"best window {window}: {equity[-1]:.2f}, against {prices[-1]:.2f} by holding"
    run.set_output(summary)
    print(summary)


if __name__ == "__main__":
    main()
