/* OpenFL's ModelProto, as a series of records. What a record's bytes mean is up to pipelines/. */
#ifndef FX_CORE_FORMATS_PROTO_H
#define FX_CORE_FORMATS_PROTO_H

#include "core/base/arena.h"
#include "core/base/input.h"
#include "core/base/outfile.h"

/* Protobuf's own limit on a message, and so on one tensor. */
#define FX_PROTO_MAX_MESSAGE ((uint64_t)INT32_MAX)

/* A NamedTensor, without its data. */
typedef struct {
    const char *name;
    int32_t round;
    bool untagged; /* To write: without the marks that only OpenFL reads. */
    const fx_metadata *metadata;
    size_t metadata_count;
    uint64_t offset, size; /* Of data_bytes in the input. */
    /* RandomShift's first entry of metadata is its second with a pair for each value. Unless they
     * are few, the pairs are left in the input, here, for fx_proto_read_pairs. */
    const fx_extent *unread_pairs;
} fx_record;

/* The one field that fx adds to a ModelProto, numbered far from any that OpenFL might add. */
enum { FX_PROTO_APPENDIX = 2047 };

/* Reads every record into the arena, touching no tensor's data, and finds any appendix. */
fx_status fx_proto_read(const fx_input *input, fx_arena *arena, fx_record **records, size_t *count,
                        fx_extent *appendix, fx_error *err);

/* Gives both entries of a record that has `unread_pairs`, in one block for the caller to free, even
 * after a failure. The keys must be those from 0 up to `count`. */
fx_status fx_proto_read_pairs(const fx_input *input, const fx_record *record, size_t count,
                              fx_metadata **metadata, fx_error *err);

/* Where a packed tensor goes: `begin`, any number of `write`, then `end`. A record whose size is
 * not known at the start has FX_SIZE_UNKNOWN. */
#define FX_SIZE_UNKNOWN UINT64_MAX
typedef struct fx_record_sink fx_record_sink;
struct fx_record_sink {
    fx_status (*begin)(fx_record_sink *sink, const fx_record *record, fx_error *err);
    fx_status (*write)(fx_record_sink *sink, const void *data, size_t size, fx_error *err);
    fx_status (*end)(fx_record_sink *sink, fx_error *err);
};

/* A sink that writes a ModelProto. */
typedef struct {
    fx_record_sink sink;
    fx_outfile *out; /* One of these two is set. */
    fx_buf *memory;
    uint64_t message_start, data_start;
    bool padded;
} fx_proto_writer;

fx_proto_writer fx_proto_writer_for(fx_outfile *out);
fx_proto_writer fx_proto_writer_into(fx_buf *memory);

/* Follows the last record. */
fx_status fx_proto_write_appendix(fx_proto_writer *writer, fx_span appendix, fx_error *err);

/* About the bytes that a record of unknown size takes in a file, besides its data. */
size_t fx_proto_overhead(const fx_record *record);

/* The bytes that a record takes in a file, exactly, once `data_size` bytes were written to it. */
fx_status fx_proto_record_size(const fx_record *record, uint64_t data_size, uint64_t *size,
                               fx_error *err);
/* The refusal of a tensor that one message cannot hold. */
fx_status fx_proto_too_large(fx_error *err);

#endif
