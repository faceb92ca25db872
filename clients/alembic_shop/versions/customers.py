"""Customers and their addresses."""

import sqlalchemy as sa
from alembic import op

revision = "customers"
down_revision = None


def upgrade():
    op.create_table(
        "customer",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("username", sa.String(30), nullable=False, unique=True),
    )
    op.create_table(
        "address",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column(
            "customer_id",
            sa.Integer,
            sa.ForeignKey("customer.id"),
            nullable=False,
            index=True,
        ),
        sa.Column("addressee", sa.Text, nullable=False),
    )


def downgrade():
    op.drop_table("address")
    op.drop_table("customer")
