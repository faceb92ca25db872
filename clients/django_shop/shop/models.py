"""The test makes the migrations from these, in a copy of the folder."""

from django.conf import settings
from django.db import models


class Address(models.Model):
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE)
    addressee = models.CharField(max_length=150, db_index=True)


class Product(models.Model):
    name = models.TextField(unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2)


class Order(models.Model):
    address = models.ForeignKey(Address, on_delete=models.PROTECT)
    products = models.ManyToManyField(Product)
    parcels = models.PositiveIntegerField()
