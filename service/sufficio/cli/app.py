"""Puts the commands together."""

import typer

from sufficio.cli.audit import audit
from sufficio.cli.bento import bento
from sufficio.cli.calibrate import calibrate
from sufficio.cli.console import console
from sufficio.cli.demo import demo
from sufficio.cli.engine import engine
from sufficio.cli.export import export
from sufficio.cli.local_paths import refuse_urls_as_paths
from sufficio.cli.log import log_app
from sufficio.cli.log_show import show
from sufficio.cli.references import reference_app
from sufficio.cli.repair_mid import mid
from sufficio.cli.repair_refit import refit
from sufficio.cli.repair_sage import sage
from sufficio.cli.report import report
from sufficio.cli.serve import serve
from sufficio.cli.study_compare import compare
from sufficio.cli.study_regions import regions
from sufficio.cli.study_vlm import vlm
from sufficio.cli.versions import version_app

app = typer.Typer(
    help="Serve an image classifier, and return the evidence for each prediction.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, export, audit, calibrate, serve, engine, report, console, bento):
    app.command()(command)
log_app.command()(show)
app.add_typer(log_app, name="log")
app.add_typer(reference_app, name="reference")
app.add_typer(version_app, name="version")

study_app = typer.Typer(help="Find out what a model relies on, or how models differ.", no_args_is_help=True)
study_app.command()(regions)
study_app.command()(compare)
study_app.command()(vlm)
app.add_typer(study_app, name="study")

repair_app = typer.Typer(help="Make a better bundle: for changed inputs, or without a shortcut.", no_args_is_help=True)
repair_app.command()(refit)
repair_app.command()(mid)
repair_app.command()(sage)
app.add_typer(repair_app, name="repair")

refuse_urls_as_paths(app)
