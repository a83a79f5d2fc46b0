"""Asks a small language model a question, with its weights in 8 bits.

Usage: python examples/generate_text.py [QUESTION]
"""

import sys

import ferrule

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    question = " ".join(sys.argv[1:]) or "What does a compiler do?"
    answer = ferrule.llm.compile(NAME, weights="q8").generate([{"role": "user", "content": question}], 60)
    print(question)
    for text in answer:
        print(text, end="", flush=True)
    print(f"\n({answer.tokens_per_second:.0f} tokens a second)")


if __name__ == "__main__":
    main()
