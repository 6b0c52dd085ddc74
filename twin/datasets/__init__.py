"""Datasets: folders of recordings, made in shards and read lazily."""
