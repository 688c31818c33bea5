"""Assesses many images, on local cores or on a Dask cluster. Results come in any order."""

from casehard.pipelines.fleet.cluster import on_cluster
from casehard.pipelines.fleet.cores import on_cores
from casehard.pipelines.fleet.job import Job

__all__ = ["Job", "on_cluster", "on_cores"]
