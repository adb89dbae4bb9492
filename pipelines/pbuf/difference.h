/* A proto that is stored against another model, its base. bases.h finds that model. None of this
 * may run while the model is being read. */
#ifndef FX_PIPELINES_PBUF_DIFFERENCE_H
#define FX_PIPELINES_PBUF_DIFFERENCE_H

#include "pipelines/pbuf/unpack.h"

bool fx_is_difference(const fx_model *model);
bool fx_is_lossy_difference(const fx_model *model);
/* True for a proto of format version 2, whose note has its checksum. */
bool fx_states_checksum(const fx_model *model);
/* True for a difference that has no base attached yet. */
bool fx_lacks_base(const fx_model *model);

/* For a proto of format version 2. It takes the key, if that is encrypted. */
fx_status fx_note_of(const fx_model *model, const fx_note **note, fx_error *err);
/* The same, for a reader, which names the place itself. */
fx_status fx_open_note(const fx_model *model, fx_error *err);

/* For an encrypted difference: stands for its fingerprint, but only to those who have its key. */
fx_status fx_keyed_fingerprint(const fx_model *model, const char *fingerprint, fx_label *keyed,
                               fx_error *err);

/* What a model's note states, or else what reading it gives. */
fx_status fx_checksum_of(const fx_model *model, uint64_t *checksum, const fx_context *ctx,
                         fx_error *err);

/* `base` has the checksum that the note asks for, is ready to read, and outlives every read. */
fx_status fx_attach_base(const fx_model *model, const fx_model *base, fx_error *err);
/* Call this on the last link of a chain before any value is used. It reads the base of an encrypted
 * difference, and fails with FX_ERR_BASE unless that has the whole fingerprint that is bound. */
fx_status fx_check_binding(const fx_model *model, const fx_context *ctx, fx_error *err);
/* True if the difference was made from `base`, by the best evidence that its note has. */
fx_status fx_is_base_of(const fx_model *model, const fx_model *base, bool *is_base,
                        const fx_context *ctx, fx_error *err);

/* The path of the base that is attached, or NULL. */
const char *fx_base_path(const fx_model *model);

/* Reads a proto of format version 2, and holds it to the checksum in its note. Any other model
 * states none, and passes. */
fx_status fx_check_stated_checksum(const fx_model *model, const fx_context *ctx, fx_error *err);

/* "the model of round 11 whose fingerprint starts with ...", as far as that is known. */
fx_label fx_base_label(const fx_model *model);
/* Two refusals. The first says which model is needed. */
fx_status fx_report_missing_base(const fx_model *model, fx_error *err);
fx_status fx_chain_too_long(const fx_model *model, fx_error *err);

#endif
