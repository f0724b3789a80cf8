"""The change log, replicas' leases, projects and tokens. A node's row says who hears it, and a claim's its epoch."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

# Those from before the last restore keep epoch 0, since they may have been ready in the time that was lost.
_MADE_IN_THIS_EPOCH = """
    SELECT claim_id FROM history WHERE claim_id IS NOT NULL GROUP BY claim_id
    HAVING min(id) > (SELECT max(id) FROM history WHERE what = 'new-epoch')
"""


def upgrade() -> None:
    op.add_column("head", sa.Column("position", sa.BigInteger, nullable=False, server_default="0"))
    op.create_table(
        "commits",
        sa.Column("position", sa.BigInteger, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("previous", "tag", "body")),
    )
    for table, constraint in (("replicas", "replica_name"), ("projects", "project_name"), ("tokens", "token_name")):
        op.create_table(
            table,
            sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
            *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "body")),
            sa.UniqueConstraint("name", name=constraint),
        )
    op.create_index("history_of_project", "history", ["project", "id"])

    connection = op.get_bind()
    live = connection.execute(sa.text("SELECT id, body FROM nodes WHERE name NOT IN (SELECT name FROM silent_nodes)"))
    if rows := [{"id": id, "body": json.dumps(json.loads(body) | {"hearers": ["local"]})} for id, body in live]:
        connection.execute(sa.text("UPDATE nodes SET body = :body WHERE id = :id"), rows)
        connection.execute(sa.text("INSERT INTO replicas (name, body) VALUES ('local', '{}')"))
    op.drop_table("silent_nodes")

    if epoch := connection.scalar(sa.text("SELECT epoch FROM head")):
        made = set(connection.scalars(sa.text(_MADE_IN_THIS_EPOCH)))
        claims = ((id, json.loads(body)) for id, body in connection.execute(sa.text("SELECT id, body FROM claims")))
        if rows := [{"id": id, "body": json.dumps(c | {"epoch": epoch})} for id, c in claims if c["id"] in made]:
            connection.execute(sa.text("UPDATE claims SET body = :body WHERE id = :id"), rows)
