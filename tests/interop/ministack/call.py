"""Makes one boto3 call and prints its response: call.py SERVICE OPERATION JSON."""

import json
import sys

import boto3

service, operation, arguments = sys.argv[1:]
response = getattr(boto3.client(service), operation)(**json.loads(arguments))
print(json.dumps(response, default=str))
