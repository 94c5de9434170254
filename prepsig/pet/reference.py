"""The reference region, as a step that a study can vary."""

from prepsig.arrays import Floats
from prepsig.options import option
from prepsig.pet.curves import RegionTable


@option("reference", methods="The reference curve was the mean by volume of the regions {regions}.")
def pooled(table: RegionTable, *, regions: str | tuple[str, ...]) -> Floats:
    return table.pooled([regions] if isinstance(regions, str) else regions)
