/* What the safetensors reader, its writer and the reader of shards share. */
#ifndef FX_CORE_FORMATS_SAFETENSORS_H
#define FX_CORE_FORMATS_SAFETENSORS_H

#include "core/formats/format.h"

#define FX_SAFETENSORS_METADATA "__metadata__"

/* NULL for a dtype that the format lacks. */
extern const char *const fx_safetensors_dtypes[FX_DTYPE_COUNT];

fx_status fx_safetensors_write(const fx_model *model, fx_outfile *out,
                               const fx_write_options *options, fx_error *err);

#endif
