/* What an upload says of itself in the clear, and the model that carries it. See fx-pbuf(5). */
#ifndef FX_PIPELINES_ROUNDS_MASKS_HEADER_H
#define FX_PIPELINES_ROUNDS_MASKS_HEADER_H

#include "core/keys/id.h"
#include "core/measure/fingerprint.h"
#include "pipelines/stages/masked.h"

/* An upload is a model of just these two tensors of uint8, in this order. */
#define FX_MASK_HEADER_TENSOR "fx.masked.header"
#define FX_MASK_WORDS_TENSOR "fx.masked.words"

enum { FX_MIN_ROSTER = 3, FX_MAX_ROSTER = 50, FX_MAX_MASK_HEADER = 1024 };

typedef struct {
    uint8_t bytes[32];
} fx_mask_digest;

/* BLAKE2b. */
fx_mask_digest fx_mask_digest_of(fx_span bytes);

static inline bool fx_mask_digest_equal(fx_mask_digest a, fx_mask_digest b)
{
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

/* All but `place` is the context, which binds the masks and is the same at every site. */
typedef struct {
    int32_t round;
    double bits;
    fx_mask_digest roster;
    fx_fingerprint base;
    fx_mask_digest map;     /* The digest of the fx_map. */
    fx_mask_digest subject; /* Of a text that tells runs apart, and may be empty. */
    size_t site_count;
    uint8_t ids[FX_MAX_ROSTER][FX_KEY_ID_SIZE]; /* In the roster's order. */
    size_t place;                               /* Of the site that sends, from zero. */
} fx_mask_header;

void fx_mask_header_append(fx_buf *out, const fx_mask_header *header);
fx_status fx_mask_header_parse(fx_mask_header *header, fx_span bytes, fx_error *err);
/* The digest of the context, by which a round is known. */
fx_mask_digest fx_mask_context(const fx_mask_header *header);

/* By the index alone. */
bool fx_is_masked_upload(const fx_model *model);
/* The upload is ready to read. */
fx_status fx_mask_header_read(fx_mask_header *header, const fx_model *upload, fx_error *err);

#endif
