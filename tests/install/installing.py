"""Runs an installed copy, and stands in for what takes minutes to build."""

import subprocess

import tomllib
from driver import ROOT

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def call(*words, code=0):
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def write_script(path, body):
    return write(path, f"#!/bin/sh\n{body}\n", 0o755)


def make_torch(package, version):
    write(package / "__init__.py", "")
    write(package / "version.py", f"__all__ = ['__version__']\n__version__ = '{version}'\ncuda = '12.8'\n")
    write(package / "lib/libtorch_cpu.so", "")
    return package
