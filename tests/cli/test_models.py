"""The commands that need no server."""

import json
from importlib.metadata import version

import pytest

from flm_core.cli import COMMANDS
from tests.support import TOY, Server

from .command import flm


@pytest.mark.parametrize("command", ["--help", "list"])
def test_the_quick_commands_import_nothing_heavy(command):
    log = flm(command, env={"PYTHONPROFILEIMPORTTIME": 1}).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "PIL", "av", "flask", "httpx", "rich", "onnxruntime", "huggingface_hub"}


def test_help_names_every_command():
    listed = flm("--help").stdout.partition("Commands:")[2]
    assert [line.split()[0] for line in listed.strip().splitlines()] == list(COMMANDS)


def test_version_and_port():
    assert json.loads(flm("version", "--json").stdout) == {"version": version("flm-frames")}
    assert flm("port").stdout == "Server Port: 52625\n"
    assert json.loads(flm("port", "--json", env={"FLM_SERVE_PORT": 1234}).stdout) == {"port": 1234}


def test_list_filters():
    def names(which):
        return set(flm("list", "--quiet", "--filter", which, plugins=["scripted"]).stdout.split())

    installed, missing = names("installed"), names("not-installed")
    assert "plain:1" in installed - missing and "absent:1" in missing - installed
    rows = json.loads(flm("list", "--json", plugins=["scripted"]).stdout)["models"]
    assert {row["name"]: row["installed"] for row in rows} == {n: n in installed for n in installed | missing}


def test_list_names_a_broken_plugin_and_still_lists_the_rest():
    listing = flm("list", plugins=["broken", "scripted"]).stdout
    assert "libmissing.so is not there" in listing and "plain:1" in listing


@pytest.mark.parametrize(
    ("arguments", "plugins", "message"),
    [
        (["pull", "nonesuch"], ["scripted"], "There is no model 'nonesuch'"),
        (["pull", "absent"], ["scripted"], "Error: The hub refused."),
        (["check", "absent"], ["scripted"], "run `flm pull absent:1`"),
        (["list"], ["scripted", "twin"], "both offer"),
    ],
)
def test_a_failure_is_one_plain_message(arguments, plugins, message):
    assert message in flm(*arguments, plugins=plugins, code=1).stderr


def test_pull_passes_its_flags_on_and_prints_the_status():
    printed = flm("pull", "scripted", "--device", "npu", plugins=["scripted"]).stdout
    assert "scripted:all is installed" in printed and "placement tower kind npu" in " ".join(printed.split())


def test_the_toy_is_pulled_checked_and_removed(tmp_path):
    flags = ["--model-path", tmp_path, "--precision", "int8"]
    assert "int8" in flm("pull", TOY, *flags).stdout
    assert list(tmp_path.rglob("*.onnx"))
    assert "passed" in flm("check", TOY, *flags).stdout
    flm("remove", TOY, "--model-path", tmp_path)
    assert not list(tmp_path.rglob("*.onnx"))


def test_devices_are_listed_once():
    rows = json.loads(flm("devices", "--json").stdout)["devices"]
    assert [row["present"] for row in rows if row["provider"].lower().startswith("cpu")] == [True]
    assert "npu" in flm("devices").stdout


def test_fastflowlms_commands_work():
    assert flm("-v").stdout == flm("version").stdout and flm("help").stdout == flm("--help").stdout
    assert json.loads(flm("list", "-j").stdout)["models"]
    validated = json.loads(flm("validate", "--json").stdout)
    assert validated["ready"] and [device["kind"] for device in validated["devices"]][:1] == ["cpu"]
    assert flm("pull", TOY, "--quiet", "--force").stderr == ""


def test_fastflowlms_launch_line_serves_and_names_each_idle_flag_once():
    idle = {"--pmode": "turbo", "--socket": 10, "--prefill-chunk-len": 8192, "-r": 2, "--preemption": 0}
    line = [*(word for pair in idle.items() for word in pair), "--quiet", "--ctx-len", -1, "--cors", 1]
    with Server("scripted", *line, plugins=["scripted"]) as server:
        assert server.get("/health").json()["limits"]["ctx_len"] == 32768
        assert server.log.count("Ignoring FastFlowLM's --") == len(idle) + 1
