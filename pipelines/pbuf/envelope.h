/* How a tensor that went through fx's own stages is stored: head, chunks, table, link and seal.
 * fx-pbuf(5) is the specification. */
#ifndef FX_PIPELINES_PBUF_ENVELOPE_H
#define FX_PIPELINES_PBUF_ENVELOPE_H

#include "pipelines/chain.h"

enum {
    FX_ENVELOPE_VERSION = 1, /* The format version that this layout belongs to. */
    FX_NEWEST_FORMAT = 2,
    FX_ENVELOPE_MAGIC = 0x66786678,
    FX_ENVELOPE_ENTRY_SIZE = 12, /* In the table: a chunk's size and checksum. */
    FX_ENVELOPE_END_SIZE = 16,   /* The link and the seal. */
    FX_ENVELOPE_LABEL_SIZE = 16,
    FX_ENVELOPE_MAX_HEAD = 1 << 16,
};

/* A tensor's place in a file that fx wrote. `total` is 0 for a tensor that travels alone. */
typedef struct {
    uint32_t position, total;
} fx_place;

typedef struct {
    uint64_t offset;
    uint32_t size, index;
    uint64_t checksum;
} fx_stored_chunk;

typedef struct {
    unsigned version;
    fx_place place;
    fx_span label, recipe, binding;
    bool against_base; /* Then a chunk that is as in the base is not stored. */
    bool is_tied;      /* Then `twin` is the position of the earlier tensor that has its chunks. */
    uint32_t twin;
    const fx_stored_chunk *chunks;
    size_t chunk_count;
    uint64_t link, seal; /* In a file, the link is the seal of the tensor before. */
} fx_envelope;

/* True if the metadata entry that follows the shape marks the tensor as fx's. */
bool fx_envelope_matches(const fx_record *record);
/* For a record that matches. */
int32_t fx_envelope_version(const fx_record *record);

/* Both versions of the format make these checks, and this refusal. */
fx_status fx_envelope_check_total(uint64_t written, size_t found, fx_error *err);
fx_status fx_envelope_check_head(size_t size, fx_error *err);
static inline fx_status fx_envelope_misfit(fx_error *err)
{
    return fx_reject(err, "its table of chunks does not fit its shape and size");
}

/* The binding is the tensor's head, which is stored, and then its shape. In a file the head has a
 * label: a hash of the name and round, which OpenFL does not tell a pipeline. So the tensor still
 * decodes alone. Returns the size of the head. */
size_t fx_envelope_bind(fx_buf *binding, const fx_tensor *tensor, int32_t round, fx_place place,
                        fx_span recipe);
uint64_t fx_envelope_checksum(fx_span stored);
uint64_t fx_envelope_seal(fx_span binding, fx_span table_and_link);

/* Reads all but the chunks, checks the seal, and sets the tensor's dtype. Its shape must be set. */
fx_status fx_envelope_read(fx_envelope *envelope, const fx_input *input, const fx_record *record,
                           fx_tensor *tensor, fx_arena *arena, fx_error *err);
bool fx_envelope_label_holds(const fx_envelope *envelope, const fx_record *record);

#endif
