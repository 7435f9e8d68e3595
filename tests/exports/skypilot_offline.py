"""Prints what SkyPilot makes of each task, as JSON. It runs in build/skypilot-venv, and can reach nothing.

python skypilot_offline.py CATALOGS TASK...
"""

import csv
import json
import os
import sys
from pathlib import Path

REACHING = ("socket.connect", "socket.bind", "socket.send", "socket.get", "subprocess.", "os.system", "os.exec")


def refuse_to_reach(event, arguments):
    """No address is looked up or connected to, and no program is started that could do so."""
    if event.startswith((*REACHING, "os.posix_spawn")) and event != "socket.gethostname":
        raise PermissionError(f"the test is offline: {event} {arguments}")


def install_catalogs(catalogs, folder):
    """With the list of accelerators that SkyPilot would otherwise download."""
    clouds_of = {}
    for path in catalogs.glob("*/vms.csv"):
        header, *rows = csv.reader(path.read_text().splitlines())
        # Azure's sample does not quote its last cell, "V1,V2".
        rows = [[*row[: len(header) - 1], ",".join(row[len(header) - 1 :])] for row in rows]
        (folder / path.parent.name).mkdir(parents=True)
        with (folder / path.parent.name / path.name).open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        for row in rows:
            clouds_of.setdefault(row[header.index("AcceleratorName")], set()).add(path.parent.name)
    (folder / "common").mkdir()
    with (folder / "common/accelerators.csv").open("w", newline="") as file:
        rows = [(name, sorted(clouds)) for name, clouds in clouds_of.items() if name]
        csv.writer(file).writerows([("AcceleratorName", "Clouds"), *rows])


def stand_in_for_an_aws_account(folder):
    """An account has its own names for the catalog's zones, which SkyPilot keeps in a file."""
    import sky

    def no_identity():
        raise sky.exceptions.CloudUserIdentityError("offline")

    sky.clouds.AWS.get_active_user_identity = no_identity
    with (folder / "aws/vms.csv").open() as file:
        names = {row["AvailabilityZone"]: row["Region"] for row in csv.DictReader(file)}
    lines = [f"{zone},{region}{'abcdefg'[int(zone[-1])]}" for zone, region in names.items()]
    (folder / "aws/az_mappings-default.csv").write_text("\n".join(["AvailabilityZone,AvailabilityZoneName", *lines]))


def judge(path):
    """The checks of `sky launch` up to provisioning, and the price that it would pay for a node."""
    import sky
    import yaml

    # It would ask git which commit the workdir is at.
    sky.utils.common_utils.get_git_commit = lambda _: None
    config = yaml.safe_load(path.read_text())
    given = [(name, "some-value") for name, value in config["envs"].items() if value is None]
    task = sky.Task.from_yaml_config(config, env_overrides=given)
    task.validate()
    (resources,) = task.resources
    cloud = resources.cloud
    features = task.get_required_cloud_features() | resources.get_required_cloud_features()
    cloud.check_features_are_supported(resources, features)
    feasible = cloud.get_feasible_launchable_resources(resources, task.num_nodes)
    launchable = [each for each in feasible.resources_list if each.get_valid_regions_for_launchable()]
    if not launchable:
        raise ValueError(f"nothing is feasible: {feasible.hint}")
    return {"instance": launchable[0].instance_type, "price": launchable[0].get_cost(3600)}


def main():
    catalogs, *tasks = map(Path, sys.argv[1:])
    sys.addaudithook(refuse_to_reach)
    os.environ["SKYPILOT_DISABLE_USAGE_COLLECTION"] = "1"
    folder = Path.home() / ".sky/catalogs/v8"
    install_catalogs(catalogs, folder)
    stand_in_for_an_aws_account(folder)
    verdicts = {}
    for path in tasks:
        try:
            verdicts[path.name] = judge(path)
        except Exception as error:
            verdicts[path.name] = {"error": f"{type(error).__name__}: {error}"}
    print(json.dumps(verdicts))


if __name__ == "__main__":
    main()
