from xdcf.models.base import learned_from as learned_from
