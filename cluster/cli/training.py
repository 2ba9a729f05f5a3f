"""The command that fine-tunes a model."""

from typing import Any

import probes
from cluster.cli.grammar import Commands, add_condition, positive


def add_commands(commands: Commands) -> None:
    summary = "fine-tune a speech model to tell speakers, or another label, apart"
    add = commands.add("finetune", finetune, summary, "corpus", "output").add_argument
    add("--model", required=True, metavar="ID", help="a hub id or a folder")
    add("--label", help="a column of the corpus (default: speaker)")
    add("--held-out", type=float, metavar="SHARE", help="of the utterances, never trained on (default: 0.2)")
    add("--steps", type=positive, metavar="N", help="default: 3000")
    add("--batch-size", type=positive, metavar="N", help="default: 8")
    add("--seconds", type=float, help="of each crop (default: 3)")
    add("--learning-rate", type=float, metavar="RATE", help="default: 2e-5; at 2e-4, wav2vec2 collapses")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--device", help="cpu (default), cuda or cuda:N")
    add("--table", dest="tables", action="append", metavar="FILE", help="more labels; repeatable")
    add_condition(add, "--only", "use these utterances")


def finetune(output: str, **options: Any) -> None:
    accuracy = probes.finetune(output=output, **options)
    print(f"Accuracy on held-out utterances: {accuracy:.3f}\nModel: {output}")
    print(f"To probe it on those alone: --table {output}/utterances.jsonl --only finetuning=held-out")
