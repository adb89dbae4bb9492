/* What the reader and the writer of PyTorch checkpoints share. */
#ifndef FX_CORE_FORMATS_TORCH_H
#define FX_CORE_FORMATS_TORCH_H

#include "core/formats/format.h"

/* The storage class of each dtype. The newer ones have none, and use an untyped storage. */
extern const char *const fx_torch_storages[FX_DTYPE_COUNT];

#endif
