"""Write a model's text tower, with its tokenizer, in the layout of the transformers library.

cliplab export --model=runs/tuned --out=runs/text_encoder
"""

from cliplab.commands import flags
from cliplab.commands.error_handling import command
from cliplab.console import note
from cliplab.generate.export import export_text_tower


@command
def main() -> None:
    parser = flags.Parser(__doc__)
    parser.add_argument("--out", type=flags.path, required=True, help="a new folder")
    flags.add_model_flag(parser)
    flags.add_loading_flags(parser)
    args = parser.parse_args()
    export_text_tower(flags.load_model(args, additions=False).network, args.out)
    note(f"Wrote {args.out}, for CLIPTextModel, CLIPTextModelWithProjection and CLIPTokenizer.")
