"""The `sufficio` command. It must start with no extra installed, to say which one is missing."""

import io
import os
import sys

import sufficio
from sufficio.errors import MissingExtraError, SufficioError

_NEEDS_TORCH = ("timm:", "hf:")


def main() -> None:
    # gRPC's own notes are not JSON, and what matters in them reaches us as errors.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        print(f"sufficio {sufficio.__version__}")
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the terminal's encoding lacks must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            from sufficio.cli.app import app
            from sufficio.progress import on_standard_error
        except ModuleNotFoundError as error:
            needs_torch = arguments[:1] == ["demo"] or any(a.startswith(_NEEDS_TORCH) for a in arguments)
            raise MissingExtraError(error.name, "cpu,export" if needs_torch else "cpu") from error
        with on_standard_error():
            app(prog_name="sufficio")
    except (SufficioError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
