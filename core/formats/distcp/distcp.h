/* A folder from torch.distributed.checkpoint. Its .metadata is a pickle that cuts each tensor into
 * boxes. Each box is a whole file as torch.save writes one, and lies somewhere in a .distcp. */
#ifndef FX_CORE_FORMATS_DISTCP_DISTCP_H
#define FX_CORE_FORMATS_DISTCP_DISTCP_H

#include "core/formats/format.h"

#define FX_DISTCP_INDEX ".metadata"

extern const fx_format fx_format_distcp;

/* Refuses a file that is named as one rank's part of such a folder. For a shard that is read
 * without its index, notes the other shards as an omission. */
fx_status fx_check_is_whole(fx_model *model, fx_error *err);

#endif
