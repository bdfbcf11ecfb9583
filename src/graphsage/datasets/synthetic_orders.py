"""A synthetic shop's database of ten tables. Customers order at their own rate, and complain before they leave."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

_START = np.datetime64("2023-01-01", "s")
_DAYS = 730
_SECONDS_PER_DAY = 86_400
_MEAN_LIFETIME_DAYS = 500
_COMPLAINT_DAYS = 60  # Most tickets come within this period before a customer leaves.
_LINES_PER_ORDER = 2.5
_REVIEWS_PER_ORDER = 0.25
_TICKETS_PER_CUSTOMER = 3
_CUSTOMERS_PER_PRODUCT = 5
_INSERT_ROWS = 100_000


def generate_orders(customer_count: int = 300, *, orders_per_day: float = 0.03) -> dict[str, pd.DataFrame]:
    """Return the tables by name. They cover two years, with about `1000 * orders_per_day` rows for each customer."""
    rng = np.random.default_rng(0)
    tables = _generate_catalog(rng, customer_count // _CUSTOMERS_PER_PRODUCT + 1)
    signup_days = np.sort(rng.uniform(-0.4 * _DAYS, _DAYS, customer_count).clip(min=0))
    leave_days = signup_days + rng.exponential(_MEAN_LIFETIME_DAYS, customer_count)
    active_days = leave_days.clip(max=_DAYS) - signup_days
    tables["customers"] = pd.DataFrame(
        {
            "customer_id": np.arange(1, customer_count + 1),
            "store_id": rng.choice(tables["stores"]["store_id"], customer_count),
            "age": rng.integers(18, 80, customer_count),
            "signed_up_at": _to_timestamps(signup_days),
        }
    )

    order_counts = rng.poisson(active_days * rng.gamma(3, orders_per_day / 3, customer_count))
    buyers = np.repeat(np.arange(customer_count), order_counts)
    order_days = signup_days[buyers] + rng.random(len(buyers)) * active_days[buyers]
    order = order_days.argsort()
    tables |= _generate_purchases(rng, buyers[order] + 1, order_days[order], tables["products"])

    complainers = rng.integers(customer_count, size=_TICKETS_PER_CUSTOMER * customer_count)
    ticket_days = leave_days[complainers] - rng.exponential(_COMPLAINT_DAYS, len(complainers))
    rows = np.flatnonzero((ticket_days > signup_days[complainers]) & (ticket_days < _DAYS))
    tables["tickets"] = pd.DataFrame(
        {
            "ticket_id": np.arange(1, len(rows) + 1),
            "customer_id": complainers[rows] + 1,
            "topic": rng.choice(["delivery", "quality", "billing"], len(rows)),
            "created_at": _to_timestamps(ticket_days[rows]),
        }
    )
    return tables


def _to_timestamps(days: np.ndarray) -> np.ndarray:
    return _START + (days * _SECONDS_PER_DAY).astype(np.int64)


def _generate_catalog(rng: np.random.Generator, product_count: int) -> dict[str, pd.DataFrame]:
    regions = pd.DataFrame({"region_id": np.arange(1, 5), "income": [31.5, 28.0, 40.2, 35.9]})
    stores = pd.DataFrame({"store_id": np.arange(1, 9), "region_id": np.arange(8) % 4 + 1, "floors": [1, 2, 1, 3] * 2})
    categories = pd.DataFrame({"category_id": np.arange(1, 7), "is_seasonal": [1, 1, 0, 0, 0, 1]})
    brands = pd.DataFrame({"brand_id": np.arange(1, 13), "is_premium": np.arange(12) % 2})
    products = pd.DataFrame(
        {
            "product_id": np.arange(1, product_count + 1),
            "category_id": rng.choice(categories["category_id"], product_count),
            "brand_id": rng.choice(brands["brand_id"], product_count),
            "price": rng.lognormal(2.5, 0.8, product_count).round(2),
        }
    )
    return {"regions": regions, "stores": stores, "categories": categories, "brands": brands, "products": products}


def _generate_purchases(
    rng: np.random.Generator, customer_ids: np.ndarray, order_days: np.ndarray, products: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    order_rows = np.repeat(np.arange(len(order_days)), 1 + rng.poisson(_LINES_PER_ORDER - 1, len(order_days)))
    product_rows = rng.integers(len(products), size=len(order_rows))
    quantities = rng.integers(1, 4, len(order_rows))
    totals = np.bincount(order_rows, quantities * products["price"].to_numpy()[product_rows], len(order_days))
    orders = {
        "order_id": np.arange(1, len(order_days) + 1),
        "customer_id": customer_ids,
        "total": totals.round(2),
        "ordered_at": _to_timestamps(order_days),
    }
    lines = {
        "order_line_id": np.arange(1, len(order_rows) + 1),
        "order_id": order_rows + 1,
        "product_id": product_rows + 1,
        "quantity": quantities,
    }
    review_days = order_days[order_rows] + rng.uniform(1, 10, len(order_rows))
    is_reviewed = (rng.random(len(order_rows)) < _REVIEWS_PER_ORDER / _LINES_PER_ORDER) & (review_days < _DAYS)
    reviews = {
        "customer_id": customer_ids[order_rows[is_reviewed]],
        "product_id": product_rows[is_reviewed] + 1,
        "stars": rng.integers(1, 6, is_reviewed.sum()),
        "reviewed_at": _to_timestamps(review_days[is_reviewed]),
    }
    return {"orders": pd.DataFrame(orders), "order_lines": pd.DataFrame(lines), "reviews": pd.DataFrame(reviews)}


def write_sqlite(tables: dict[str, pd.DataFrame], path: Path) -> None:
    """Add `tables` to a SQLite file, without declaring any keys."""
    with closing(sqlite3.connect(path)) as connection:
        for name, table in tables.items():
            table.to_sql(name, connection, index=False, chunksize=_INSERT_ROWS)
