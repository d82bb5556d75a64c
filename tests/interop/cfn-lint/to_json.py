"""Prints a CloudFormation template or a Terraform file as JSON."""

import json
import sys
from pathlib import Path

import hcl2
from cfnlint.decode import cfn_yaml

path = Path(sys.argv[1])
parse = hcl2.loads if path.suffix == ".tf" else cfn_yaml.loads
print(json.dumps(parse(path.read_text())))
