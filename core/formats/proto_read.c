/* Reads a ModelProto. protobuf-c would copy every tensor's data, so the outer framing is walked
 * here, and all the other fields are gathered and handed to it. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/formats/proto.h"
#include "model.pb-c.h"

enum { WIRE_VARINT, WIRE_FIXED64, WIRE_BYTES, WIRE_GROUP, WIRE_GROUP_END, WIRE_FIXED32 };
enum { MODEL_TENSORS = 1, TENSOR_NAME = 1, TENSOR_METADATA = 6, TENSOR_DATA = 7 };
enum { METADATA_PAIRS = 1, PAIR_KEY = 1, PAIR_VALUE = 2 };
enum { MAX_FIELD_HEAD = 20, MAX_TENSOR_FIELDS = 4096, MAX_METADATA_ENTRIES = 64 };

typedef struct {
    const fx_input *input;
    fx_arena *arena;
    fx_buf small_fields;
    fx_extent appendix;
    uint64_t window_start; /* A window saves a system call for each field. */
    size_t window_size;
    uint8_t window[1024];
} scanner;

/* A field is [start, end); its value, after any length, is [value, end). */
typedef struct {
    uint64_t number, start, value, end;
    unsigned wire;
} field;

static fx_status peek(scanner *s, uint64_t offset, size_t size, fx_span *bytes, fx_error *err)
{
    if (offset < s->window_start || offset + size > s->window_start + s->window_size) {
        s->window_start = offset;
        s->window_size = FX_MIN(s->input->size - offset, sizeof s->window);
        FX_TRY(fx_input_read(s->input, offset, s->window, s->window_size, err));
    }
    *bytes = (fx_span){s->window + (offset - s->window_start), size};
    return FX_OK;
}

/* The field's end is not checked against `limit`: the caller knows what to call it. */
static fx_status read_field_head(scanner *s, uint64_t offset, uint64_t limit, field *f,
                                 fx_error *err)
{
    fx_span head;
    FX_TRY(peek(s, offset, FX_MIN(limit - offset, (uint64_t)MAX_FIELD_HEAD), &head, err));
    fx_cursor cursor = fx_cursor_over(head);
    uint64_t tag = fx_take_varint(&cursor), length = 0;
    *f = (field){.number = tag >> 3, .wire = tag & 7, .start = offset};
    if (f->wire == WIRE_VARINT)
        fx_take_varint(&cursor);
    else if (f->wire == WIRE_BYTES)
        length = fx_take_varint(&cursor);
    else if (f->wire == WIRE_FIXED64 || f->wire == WIRE_FIXED32)
        length = f->wire == WIRE_FIXED64 ? 8 : 4;
    if (cursor.overrun && offset + head.size == s->input->size)
        return fx_reject(err, "it is cut short at byte %" PRIu64, s->input->size);
    if (cursor.overrun || f->number == 0 || tag > UINT32_MAX || f->wire > WIRE_FIXED32 ||
        length > FX_PROTO_MAX_MESSAGE)
        return fx_reject(err, "malformed protobuf at byte %" PRIu64, offset);
    f->value = offset + (head.size - cursor.left);
    f->end = f->value + length;
    return FX_OK;
}

/* The same, but a group, which only an unknown field can be, is taken whole. */
static fx_status read_field(scanner *s, uint64_t offset, uint64_t limit, field *f, fx_error *err)
{
    FX_TRY(read_field_head(s, offset, limit, f, err));
    int depth = (f->wire == WIRE_GROUP) - (f->wire == WIRE_GROUP_END);
    field inner = *f;
    while (depth > 0 && depth <= FX_MAX_NESTING && f->end < limit) {
        FX_TRY(read_field_head(s, f->end, limit, &inner, err));
        depth += (inner.wire == WIRE_GROUP) - (inner.wire == WIRE_GROUP_END);
        f->end = inner.end;
    }
    if (depth != 0 || inner.number != f->number)
        return fx_reject(err, "malformed protobuf at byte %" PRIu64, offset);
    return FX_OK;
}

static fx_status copy_range(scanner *s, uint64_t start, uint64_t end, fx_error *err)
{
    fx_span bytes;
    if (end - start > sizeof s->window)
        return fx_input_append(s->input, start, end - start, &s->small_fields, err);
    FX_TRY(peek(s, start, end - start, &bytes, err));
    fx_buf_append(&s->small_fields, bytes.data, bytes.size);
    return fx_buf_check(&s->small_fields, err);
}

/* The name is taken here, so that later errors can quote it, and since protobuf-c would silently
 * end it at a NUL. */
static fx_status take_name(scanner *s, const field *f, fx_record *record, fx_error *err)
{
    size_t size = f->end - f->value;
    if (size > FX_MAX_NAME)
        return fx_reject(err, "its name is longer than the limit of %d bytes", FX_MAX_NAME);
    FX_TRY(copy_range(s, f->value, f->end, err));
    s->small_fields.size -= size;
    const char *name = fx_arena_copy(s->arena, s->small_fields.data + s->small_fields.size, size);
    if (!name)
        return fx_out_of_memory(err);
    if (strlen(name) != size)
        return fx_reject(err, "its name holds a NUL byte");
    record->name = name;
    return FX_OK;
}

/* Moves `first` on to the next entry of metadata, if it is long and ends with all of that one. */
static fx_status pass_over_pairs(scanner *s, field *first, uint64_t end, fx_record *record,
                                 fx_error *err)
{
    if (first->wire != WIRE_BYTES || first->end - first->value <= sizeof s->window ||
        first->end == end)
        return FX_OK;
    field second;
    FX_TRY(read_field(s, first->end, end, &second, err));
    uint64_t size = second.end - second.value, start = first->end - size;
    if (second.number != TENSOR_METADATA || second.wire != WIRE_BYTES || second.end > end ||
        size == 0 || size > sizeof s->window || second.end - start > sizeof s->window)
        return FX_OK;
    fx_span both;
    FX_TRY(peek(s, start, second.end - start, &both, err));
    if (memcmp(both.data, both.data + both.size - size, size) == 0) {
        fx_extent pairs = {first->value, start - first->value};
        record->unread_pairs = fx_arena_copy(s->arena, &pairs, sizeof pairs);
        if (!record->unread_pairs)
            return fx_out_of_memory(err);
        *first = second;
    }
    return FX_OK;
}

static fx_status gather_fields(scanner *s, const field *message, fx_record *record, fx_error *err)
{
    uint64_t end = FX_MIN(message->end, s->input->size);
    size_t fields = 0, entries = 0;
    field f = {.end = message->value};
    s->small_fields.size = 0;
    while (f.end < end) {
        FX_TRY(read_field(s, f.end, end, &f, err));
        if (f.end > end)
            break;
        entries += f.number == TENSOR_METADATA;
        if (++fields > MAX_TENSOR_FIELDS || entries > MAX_METADATA_ENTRIES)
            return fx_reject(err, "it has more than the limit of %d fields or %d metadata entries",
                             MAX_TENSOR_FIELDS, MAX_METADATA_ENTRIES);
        if (f.number == TENSOR_DATA && f.wire == WIRE_BYTES) {
            record->offset = f.value;
            record->size = f.end - f.value;
        } else if (f.number == TENSOR_NAME && f.wire == WIRE_BYTES) {
            FX_TRY(take_name(s, &f, record, err));
        } else if (f.number <= TENSOR_DATA) {
            field kept = f;
            if (f.number == TENSOR_METADATA && entries == 1)
                FX_TRY(pass_over_pairs(s, &kept, end, record, err));
            FX_TRY(copy_range(s, kept.start, kept.end, err));
        }
    }
    if (message->end > s->input->size)
        return fx_reject(err,
                         "the file is cut short: it ends at byte %" PRIu64
                         ", and this tensor at byte %" PRIu64,
                         s->input->size, message->end);
    if (f.end > end)
        return fx_reject(err, "the field at byte %" PRIu64 " runs past the tensor's end", f.start);
    return FX_OK;
}

typedef struct {
    fx_pair pair;
    uint32_t position;
} placed_pair;

static int compare_pairs(const void *left, const void *right)
{
    const placed_pair *a = left, *b = right;
    if (a->pair.key != b->pair.key)
        return a->pair.key < b->pair.key ? -1 : 1;
    return a->position < b->position ? -1 : 1;
}

/* Of equal keys the last stands, as in protobuf. */
static fx_status sort_pairs(fx_pair *pairs, size_t *count, fx_error *err)
{
    size_t total = *count, ascending = 1;
    while (ascending < total && pairs[ascending - 1].key < pairs[ascending].key)
        ascending++;
    if (ascending >= total)
        return FX_OK;

    placed_pair *placed = malloc(total * sizeof *placed);
    if (!placed)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < total; i++)
        placed[i] = (placed_pair){pairs[i], (uint32_t)i};
    qsort(placed, total, sizeof *placed, compare_pairs);
    *count = 0;
    for (size_t i = 0; i < total; i++)
        if (i + 1 == total || placed[i].pair.key != placed[i + 1].pair.key)
            pairs[(*count)++] = placed[i].pair;
    free(placed);
    return FX_OK;
}

static fx_status keep_metadata(fx_arena *arena, const Fx__Pb__MetadataProto *from, fx_metadata *to,
                               fx_error *err)
{
    fx_pair *pairs = FX_NEW(arena, fx_pair, from->n_int_to_float);
    *to = (fx_metadata){
        .ints = fx_arena_copy(arena, from->int_list, from->n_int_list * sizeof(int32_t)),
        .int_count = from->n_int_list,
        .pairs = pairs,
        .pair_count = from->n_int_to_float,
        .bool_count = from->n_bool_list,
    };
    if (!pairs || !to->ints)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < to->pair_count; i++)
        pairs[i] = (fx_pair){from->int_to_float[i]->key, from->int_to_float[i]->value};
    return sort_pairs(pairs, &to->pair_count, err);
}

static void *unpack_alloc(void *arena, size_t size)
{
    return fx_arena_alloc(arena, size, 1);
}

static void unpack_free(void *user, void *block)
{
    (void)user;
    (void)block;
}

static fx_status unpack_fields(scanner *s, fx_arena *memory, fx_record *record, fx_error *err)
{
    ProtobufCAllocator allocator = {unpack_alloc, unpack_free, memory};
    errno = 0; /* protobuf-c gives no reason for a failure. */
    const Fx__Pb__NamedTensor *message =
        fx__pb__named_tensor__unpack(&allocator, s->small_fields.size, s->small_fields.data);
    if (!message)
        return errno == ENOMEM ? fx_out_of_memory(err)
                               : fx_reject(err, "its fields are not those of an OpenFL tensor");

    fx_metadata *metadata = FX_NEW(s->arena, fx_metadata, message->n_transformer_metadata);
    if (!metadata)
        return fx_out_of_memory(err);
    record->round = message->round_number;
    record->metadata = metadata;
    record->metadata_count = message->n_transformer_metadata;
    for (size_t i = 0; i < record->metadata_count; i++)
        FX_TRY(keep_metadata(s->arena, message->transformer_metadata[i], &metadata[i], err));
    return FX_OK;
}

static fx_status read_record(scanner *s, const field *message, fx_record *record, fx_error *err)
{
    fx_arena memory = {0};
    *record = (fx_record){.name = "", .offset = message->end};
    fx_status st = gather_fields(s, message, record, err);
    if (st == FX_OK)
        st = unpack_fields(s, &memory, record, err);
    fx_arena_release(&memory);
    if (!record->name[0])
        return fx_wrap(err, st, "the tensor at byte %" PRIu64, message->start);
    return fx_wrap(err, st, "tensor '%s' at byte %" PRIu64, record->name, message->start);
}

static fx_status read_records(scanner *s, fx_record **records, size_t *count, fx_error *err)
{
    for (field f = {0}; f.end < s->input->size;) {
        FX_TRY(read_field(s, f.end, s->input->size, &f, err));
        if (f.number != MODEL_TENSORS) {
            if (f.end > s->input->size)
                return fx_reject(err, "it is cut short in the field at byte %" PRIu64, f.start);
            if (f.number == FX_PROTO_APPENDIX && f.wire == WIRE_BYTES)
                s->appendix = (fx_extent){f.value, f.end - f.value};
            continue;
        }
        if (f.wire != WIRE_BYTES)
            return fx_reject(err, "malformed protobuf at byte %" PRIu64, f.start);
        if (*count == FX_MAX_TENSORS)
            return fx_fail_with_hint(err, FX_ERR_DATA, "split the model",
                                     "it has more than the limit of %d tensors", FX_MAX_TENSORS);
        *records = fx_arena_grow(s->arena, *records, *count, sizeof **records);
        if (!*records)
            return fx_out_of_memory(err);
        FX_TRY(read_record(s, &f, &(*records)[(*count)++], err));
    }
    return FX_OK;
}

fx_status fx_proto_read(const fx_input *input, fx_arena *arena, fx_record **records, size_t *count,
                        fx_extent *appendix, fx_error *err)
{
    scanner s = {.input = input, .arena = arena};
    *records = NULL;
    *count = 0;
    fx_status st = read_records(&s, records, count, err);
    *appendix = s.appendix;
    fx_buf_release(&s.small_fields);
    return st;
}

/* A key or a value of zero may be left out. */
static bool take_pair(fx_cursor *cursor, fx_pair *pair)
{
    *pair = (fx_pair){0};
    if (fx_take_varint(cursor) != (METADATA_PAIRS << 3 | WIRE_BYTES))
        return false;
    uint64_t size = fx_take_varint(cursor), end = cursor->left - size;
    while (!cursor->overrun && cursor->left > end) {
        uint64_t tag = fx_take_varint(cursor);
        if (tag == (PAIR_KEY << 3 | WIRE_VARINT))
            pair->key = (int32_t)fx_take_varint(cursor);
        else if (tag == (PAIR_VALUE << 3 | WIRE_FIXED32))
            pair->value = fx_float_from_bits((uint32_t)fx_take_number(cursor, 4));
        else
            return false;
    }
    return !cursor->overrun && cursor->left == end;
}

fx_status fx_proto_read_pairs(const fx_input *input, const fx_record *record, size_t count,
                              fx_metadata **metadata, fx_error *err)
{
    enum { ENTRIES = 2, MAX_PAIR = 32 };
    *metadata = fx_allocate_large(ENTRIES * sizeof **metadata + count * sizeof(fx_pair));
    if (!*metadata)
        return fx_out_of_memory(err);
    memcpy(*metadata, record->metadata, ENTRIES * sizeof **metadata);
    fx_pair *pairs = memset(*metadata + ENTRIES, -1, count * sizeof *pairs);
    (*metadata)->pairs = pairs;

    scanner s = {.input = input};
    size_t found = 0;
    for (uint64_t at = record->unread_pairs->offset, end = at + record->unread_pairs->size;
         at < end;) {
        fx_span bytes;
        FX_TRY(peek(&s, at, FX_MIN(end - at, (uint64_t)MAX_PAIR), &bytes, err));
        fx_cursor cursor = fx_cursor_over(bytes);
        fx_pair pair;
        if (!take_pair(&cursor, &pair) || (size_t)pair.key >= count)
            return fx_reject(err, "its metadata at byte %" PRIu64 " is not the shift of a value",
                             at);
        found += pairs[pair.key].key < 0;
        pairs[pair.key] = pair;
        at += bytes.size - cursor.left;
    }
    (*metadata)->pair_count = found;
    return found == count ? FX_OK
                          : fx_reject(err, "its %zu shifts are not one for each of its %zu values",
                                      found, count);
}
