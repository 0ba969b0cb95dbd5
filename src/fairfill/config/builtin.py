"""The configurations that apply when there is no queue file."""

import hashlib
import re

from fairfill.model.queues import QUEUE_NAME

# YuniKorn's, to the byte, so that the checksum is the same. It ignores a pod's queue label: with no ACLs to
# stop it, a label could take a pod out of its namespace's quota and into another team's queue.
KUBERNETES = """
partitions:
  - name: default
    placementrules:
      - name: tag
        value: namespace
        create: true
    queues:
      - name: root
        submitacl: '*'
"""

# Anyone may give a job a priority, so the fence keeps it from overtaking other people's queues.
ONE_MACHINE = """
partitions:
  - name: default
    placementrules:
      - name: provided
        create: true
      - name: tag
        value: account
        create: true
      - name: user
        create: true
    queues:
      - name: root
        submitacl: '*'
        childtemplate:
          properties:
            priority.policy: fence
"""


def account_tags(user: str) -> dict[str, str]:
    """Names a queue for an account that the `user` rule would reject, such as `CORP\\ann` or `web$`."""
    if QUEUE_NAME.fullmatch(user.replace(".", "_dot_")):
        return {}
    digest = hashlib.sha256(user.encode(errors="surrogatepass")).hexdigest()
    return {"account": f"{re.sub(r'[^a-z0-9_@-]', '_', user.lower())[:48]}-{digest[:8]}"}
