from xdcf.models.classical.offsets import ShrunkOffsets as ShrunkOffsets
