/* The backward pass: records as a model. Each tensor's pipeline is recognised from the record. */
#ifndef FX_PIPELINES_PBUF_UNPACK_H
#define FX_PIPELINES_PBUF_UNPACK_H

#include "core/formats/format.h"
#include "pipelines/pbuf/packing.h"

/* Makes `model`, whose input holds the records' data, decode them. The records must outlive it.
 * A record that is `alone` has lost its name and its neighbours, and is not held to them. */
fx_status fx_unpack(fx_model *model, const fx_record *records, size_t count, bool alone,
                    const fx_read_options *options, fx_error *err);

/* NULL for a model that is not a proto. */
const fx_packing *fx_packing_of(const fx_model *model);
bool fx_is_encrypted(const fx_model *model);
/* Its wrapped keys, for recipients.h; nothing for NULL, or for a model that is not encrypted. */
fx_cursor fx_stanzas_of(const fx_packing *packing);
/* The stages' names, "mixed", or "none" for NULL. */
fx_line fx_packing_name(const fx_packing *packing);

/* The same, with their settings. */
fx_line fx_packing_spec(const fx_packing *packing);
/* True if `pipeline` could have written every tensor of a proto. */
bool fx_packed_by(const fx_model *model, const fx_pipeline *pipeline);

#endif
