/* Format version 2, for differences and messages. What version 1 repeats in every tensor is stored
 * once, so a tensor decodes only with its file. fx-pbuf(5) is the specification. */
#ifndef FX_PIPELINES_PBUF_COMPACT_H
#define FX_PIPELINES_PBUF_COMPACT_H

#include "core/measure/fingerprint.h"
#include "core/model/walk.h"
#include "pipelines/pbuf/envelope.h"

enum {
    FX_COMPACT_VERSION = 2,
    FX_COMPACT_ENTRY_SIZE = 7, /* About what a chunk takes in the table. */
    FX_MAX_SUBJECT = 4096,
};

/* What anyone can see of the base. */
typedef struct {
    bool exists, has_round;
    int32_t round;
    bool is_bound;      /* The note has its digest. */
    bool states_result; /* The note has the digest of the model that the file decodes to. */
} fx_base_outline;

/* Ends the file, and is encrypted if the file is. Its tag then vouches for the whole index. */
typedef struct {
    uint64_t base_checksum, checksum;    /* The second is of the model that the file decodes to. */
    fx_model_digest base_digest, digest; /* Each only if the outline says so. */
    fx_span subject;                     /* The writer's own words on what the file is for. */
} fx_note;

/* Set the first group, and leave the rest zero. */
typedef struct {
    const fx_model *model;
    size_t *twins; /* From fx_ties_find. */
    const fx_chain *chain;
    fx_span recipe;
    fx_base_outline base;
    fx_note note; /* It must be complete by the last chunk. */
    fx_record_sink *sink;

    fx_buf index, table, edge;
    uint64_t skipped, seal;
} fx_compact_writer;

/* Takes every chunk in order. One of a twin, or that is as in the base, has nothing `stored`. */
fx_status fx_compact_write(fx_compact_writer *writer, const fx_chunk *chunk, bool against_base,
                           fx_span stored, uint64_t checksum, fx_error *err);
void fx_compact_writer_release(fx_compact_writer *writer);
/* About the bytes that a tensor takes besides its chunks and their entries. */
size_t fx_compact_overhead(const fx_tensor *tensor);

/* What a reader gathers from the records. Starts as {0}; the spans live in the arena. */
typedef struct {
    fx_span recipe, coded_note;
    fx_base_outline base;
    fx_buf index;
} fx_compact_file;

/* Reads all of one record but its chunks, and sets the tensor's dtype. Its shape and the envelope's
 * place must be set. The records come in order, and the last one checks the seal. */
fx_status fx_compact_read(fx_compact_file *file, fx_envelope *envelope, const fx_input *input,
                          const fx_record *record, fx_tensor *tensor, fx_arena *arena,
                          fx_error *err);
fx_status fx_compact_open_note(const fx_compact_file *file, const fx_chain *chain, size_t tensors,
                               fx_note *note, fx_arena *arena, fx_error *err);

/* What the writer and the reader share. */
enum {
    FX_COMPACT_BOUND = 4, /* These two are added to the opening's byte for the base. */
    FX_COMPACT_STATES_RESULT = 8,
    FX_COMPACT_AGAINST_BASE = 0x80, /* Added to the dtype, which gives a tensor's kind. */
    FX_COMPACT_TIED = 0x40,         /* Likewise. Its table is then the position of its twin. */
    FX_COMPACT_LONG_TABLE = 0xff, /* In place of a table's size: four bytes before it have that. */
};
/* Adds a tensor to the index, which is all that the seal covers besides the note. */
void fx_compact_index_tensor(fx_buf *index, const fx_tensor *tensor, int32_t round, unsigned kind,
                             fx_span table);

#endif
