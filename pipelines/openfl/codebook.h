/* What KC, STC and SKC share: a codebook from key to value, and the gzip of a key for each value.
 */
#ifndef FX_PIPELINES_OPENFL_CODEBOOK_H
#define FX_PIPELINES_OPENFL_CODEBOOK_H

#include "pipelines/openfl/layout.h"

enum { FX_MAX_CLUSTERS = 256 };

/* The codebook is in the entry before the last, which is gzip's and empty. */
static inline const fx_metadata *fx_codebook_of(const fx_record *record)
{
    return &record->metadata[record->metadata_count - 2];
}

bool fx_codebook_matches(const fx_record *record);
fx_status fx_codebook_check(const fx_record *record, const fx_tensor *tensor, fx_step *step,
                            fx_error *err);
fx_status fx_codebook_open(fx_layout_reader *reader, const fx_record *record, fx_error *err);

#endif
