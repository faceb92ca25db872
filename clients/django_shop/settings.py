"""A small shop. It connects by the PG* variables."""

import os

INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "shop"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": os.environ["PGDATABASE"],
    },
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
