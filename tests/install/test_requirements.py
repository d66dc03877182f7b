"""What pip makes of our requirements. Empty packages stand in for the real ones, with the pins that matter."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

NEEDS = {
    "dgl 2.3.0": ["numpy<2"],
    "dgl 2.4.0+cu124": ["torch<=2.4.0"],
    "scikit-learn 1.9.1": ["numpy>=2"],  # a reason to drop a DGL that needs NumPy 1
    "transformers 5.10.4": ["torch>=2.4; extra == 'torch'"],
    "transformers 5.27.1": ["torch>=2.6; extra == 'torch'"],
}
INDEX = ["dgl 1.1.3", "dgl 2.1.0", "torch 2.14.1", "numpy 1.26.4", "numpy 2.4.6", "scikit-learn 1.6.1"]
INDEX += ["scikit-learn 1.9.1", "transformers 4.57.6", "transformers 5.27.1", "pandas 3.0.6"]
STAND_INS = {"tokenizers": "0.99"}  # any other package gets a version above every floor


def files_of(package):
    name, version = package.split()
    folder = f"{name.replace('-', '_')}-{version}.dist-info"
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {need}" for need in NEEDS.get(package, []))]
    return {
        f"{folder}/METADATA": "\n".join(["Metadata-Version: 2.1", *fields, ""]),
        f"{folder}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{folder}/RECORD": "",
    }


@pytest.fixture
def install(setup, tmp_path, monkeypatch):
    """Puts packages into a new environment, which setup.py then takes for its own."""
    venv.create(tmp_path / "env", symlinks=True)
    folder = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "env"}))
    monkeypatch.setattr(setup.site, "getsitepackages", lambda: [str(folder)])
    monkeypatch.setattr(setup.site, "PREFIXES", [])

    def install(packages, folder=folder):
        for package in packages:
            for name, text in files_of(package).items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text)

    return install


@pytest.mark.parametrize(
    ("have", "transformers"),
    [
        (["dgl 2.1.0+cu121", "torch 2.3.0+cu121", "transformers 5.27.1"], "4.57.6"),
        (["dgl 2.3.0", "torch 2.3.1.post100", "numpy 1.26.4"], "4.57.6"),
        (["dgl 2.4.0+cu124", "torch 2.4.0+cu124", "transformers 5.10.4"], None),
    ],
)
def test_pip_keeps_the_users_dgl_and_torch(setup, install, tmp_path, have, transformers):
    pytest.importorskip("pip")
    install(have)
    others = {Requirement(need).name for need in setup.DEPENDENCIES} - {package.split()[0] for package in INDEX}
    for package in *INDEX, *(f"{name} {STAND_INS.get(name, 9999)}" for name in others):
        wheel = f"{package.replace('-', '_').replace(' ', '-')}-py3-none-any.whl"
        with zipfile.ZipFile(tmp_path / wheel, "w") as archive:
            for name, text in files_of(package).items():
                archive.writestr(name, text)
    command = [sys.executable, "-m", "pip", "--python", tmp_path / "env", "--isolated", "install", "--dry-run", "-q"]
    command += ["--no-index", "--find-links", tmp_path, "--report", "-", *setup.requirements()]
    report = subprocess.check_output(command, env={"PIP_CONFIG_FILE": os.devnull})
    added = {item["metadata"]["name"]: item["metadata"]["version"] for item in json.loads(report)["install"]}
    assert not {"dgl", "torch"} & set(added) and "pandas" in added
    assert added.get("transformers") == transformers


def fresh_pins(setup, system, python):
    needs = map(Requirement, setup.requirements())
    machine = {"sys_platform": system, "python_version": python}
    return {need.name: need.specifier for need in needs if not need.marker or need.marker.evaluate(machine)}


@pytest.mark.parametrize(
    ("system", "python", "chosen"),
    [
        ("linux", "3.10", "1.1.3"),
        ("linux", "3.11", "1.1.3"),
        ("linux", "3.12", "2.1.0"),
        ("darwin", "3.10", "2.2.0"),
        ("win32", "3.12", "2.2.1"),
    ],
)
def test_the_newest_allowed_dgl_has_a_wheel_and_imports(setup, install, system, python, chosen):
    """uv and Poetry choose among all of PyPI's releases, where pip sees only those with a wheel for the machine."""
    pins = fresh_pins(setup, system, python)
    assert list(pins["dgl"].filter(["0.1.3", "1.1.3", "2.0.0", "2.1.0", "2.2.0", "2.2.1"]))[-1] == chosen
    assert "2.3.0" in pins["dgl"] and "2.4.0+cu124" in pins["dgl"]
    assert system != "win32" or "2.1.0" not in pins["dgl"]  # it has no wheel there, and uv likes one version for all
    assert ("pandas" in pins) == (chosen != "1.1.3") and "5.27.1" in pins["transformers"]


@pytest.mark.parametrize("system", ["linux", "darwin", "win32"])
@pytest.mark.parametrize("python", ["3.13", "3.14"])
def test_a_python_without_dgl_gets_all_the_rest(setup, install, system, python):
    assert set(fresh_pins(setup, system, python)) == set(fresh_pins(setup, "linux", "3.11")) - {"dgl"}


def test_every_dependency_has_a_floor_that_the_oldest_check_can_pin(setup, install):
    for name, specifier in fresh_pins(setup, "linux", "3.10").items():
        assert [part.operator for part in specifier].count(">=") == 1, name


def test_a_dgl_in_the_users_own_folder_counts_where_python_sees_it(setup, install, tmp_path, monkeypatch):
    install(["dgl 2.1.0+cu121"], tmp_path / "user")
    monkeypatch.setattr(setup.site, "getusersitepackages", lambda: str(tmp_path / "user"))
    assert "dgl>=2.1.0" not in setup.requirements()
    monkeypatch.setattr(setup.site, "PREFIXES", [sys.base_prefix])
    assert "dgl>=2.1.0" in setup.requirements()
