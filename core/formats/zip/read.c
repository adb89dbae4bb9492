/* libzip over an fx_input. */
#include "core/formats/zip/read.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <zip.h>

#include "core/base/inflate.h"
#include "core/base/spool.h"

/* The header that lies before each member. Its name follows it. */
#define HEADER_MARK "PK\3\4"
enum { FLAGS_AT = 6, NAME_LENGTH_AT = 26, EXTRA_LENGTH_AT = 28, HEADER_SIZE = 30 };

typedef struct {
    zip_t *zip;
    const fx_input *input;
    uint64_t position;
    zip_error_t error;
    fx_status input_status; /* libzip passes on only a code. */
    fx_error input_error;
    bool *verified;
    bool hides_encoding;
} archive;

fx_span fx_zip_first_name(fx_span head)
{
    if (head.size < HEADER_SIZE || !fx_span_starts_with(head, HEADER_MARK))
        return fx_span_of("");
    size_t length = fx_load(head.data + NAME_LENGTH_AT, 2);
    return (fx_span){head.data + HEADER_SIZE, FX_MIN(length, head.size - HEADER_SIZE)};
}

/* libzip calls an archive inconsistent if a name marked as UTF-8 has a control character. */
static void unmark_names(uint8_t *data, size_t size)
{
    enum { MARK_AT = 9, MARK = 8 };
    for (size_t at = 0; at + MARK_AT < size; at++)
        if (memcmp(data + at, "PK\1\2", 4) == 0)
            data[at + MARK_AT] &= (uint8_t)~MARK;
}

static zip_int64_t serve_input(void *user, void *data, zip_uint64_t size, zip_source_cmd_t command)
{
    archive *a = user;
    zip_int64_t target;
    switch (command) {
    case ZIP_SOURCE_READ:
        size = FX_MIN(size, a->input->size - a->position);
        a->input_status = fx_input_read(a->input, a->position, data, size, &a->input_error);
        if (a->input_status != FX_OK) {
            zip_error_set(&a->error, ZIP_ER_READ, 0);
            return -1;
        }
        if (a->hides_encoding)
            unmark_names(data, size);
        a->position += size;
        return (zip_int64_t)size;
    case ZIP_SOURCE_SEEK:
        target = zip_source_seek_compute_offset(a->position, a->input->size, data, size, &a->error);
        a->position = target < 0 ? a->position : (uint64_t)target;
        return target < 0 ? -1 : 0;
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)a->position;
    case ZIP_SOURCE_STAT:
        ((zip_stat_t *)data)->size = a->input->size;
        ((zip_stat_t *)data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&a->error, data, size);
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    default:
        return 0;
    }
}

static fx_status zip_failed(const archive *a, zip_error_t *error, const char *member, fx_error *err)
{
    if (a->input_status != FX_OK) {
        *err = a->input_error;
        return a->input_status;
    }
    /* libzip reports some failed allocations as damage. */
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY || errno == ENOMEM)
        return fx_out_of_memory(err);
    if (member)
        return fx_reject(err, "its zip member '%s' is damaged: %s", member,
                         zip_error_strerror(error));
    return fx_reject(err, "the zip directory at its end is missing or damaged: %s",
                     zip_error_strerror(error));
}

void fx_zip_close(void *state)
{
    archive *a = state;
    if (!a)
        return;
    if (a->zip)
        zip_discard(a->zip);
    zip_error_fini(&a->error);
}

/* libzip would open the last of several archives, and might find the members of the first. PyTorch
 * ends each with a record of zip64, a locator that has the record's offset, and the usual end. */
static fx_status check_is_alone(const fx_input *input, fx_error *err)
{
    enum { RECORD = 56, LOCATOR = 20, END = 22, OFFSET_AT = 8 };
    uint8_t tail[RECORD + LOCATOR + END];
    if (input->size < sizeof tail)
        return FX_OK;
    uint64_t start = input->size - sizeof tail;
    FX_TRY(fx_input_read(input, start, tail, sizeof tail, err));
    if (memcmp(tail, "PK\6\6", 4) != 0 || memcmp(tail + RECORD, "PK\6\7", 4) != 0 ||
        fx_load(tail + RECORD + OFFSET_AT, 8) >= start)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "if it is from torch.distributed.checkpoint, name its whole folder",
                             "it is several zip archives, one after another");
}

fx_status fx_zip_open(fx_model *model, fx_error *err)
{
    FX_TRY(check_is_alone(&model->input, err));
    archive *a = FX_NEW(&model->arena, archive, 1);
    if (!a)
        return fx_out_of_memory(err);
    a->input = &model->input;
    model->class = &fx_zip_model;
    model->state = a;

    errno = 0;
    zip_source_t *source = zip_source_function_create(serve_input, a, &a->error);
    a->zip = source ? zip_open_from_source(source, ZIP_RDONLY, &a->error) : NULL;
    if (source && !a->zip && zip_error_code_zip(&a->error) == ZIP_ER_INCONS) {
        a->hides_encoding = true;
        a->zip = zip_open_from_source(source, ZIP_RDONLY, &a->error);
        a->hides_encoding = false;
    }
    if (!a->zip) {
        fx_status st = zip_failed(a, &a->error, NULL, err);
        zip_source_free(source);
        return st;
    }
    a->verified = FX_NEW(&model->arena, bool, fx_zip_count(model));
    return a->verified ? FX_OK : fx_out_of_memory(err);
}

fx_zip_entry fx_zip_loose(fx_model *model, const char *name, const fx_input *source, uint64_t start,
                          uint64_t size)
{
    model->class = &fx_zip_model;
    return (fx_zip_entry){.name = name,
                          .size = size,
                          .stored_size = size,
                          .seekable = true,
                          .source = source,
                          .start = start};
}

size_t fx_zip_count(const fx_model *model)
{
    return (size_t)zip_get_num_entries(((const archive *)model->state)->zip, 0);
}

/* What Python's zipfile can write besides deflate. NULL for any other. */
static const char *rare_method(unsigned method)
{
    enum { BZIP2 = 12, LZMA = 14, ZSTD = 93 };
    return method == BZIP2 ? "bzip2" : method == LZMA ? "LZMA" : method == ZSTD ? "zstd" : NULL;
}

fx_status fx_zip_entry_at(const fx_model *model, size_t index, fx_zip_entry *entry, fx_error *err)
{
    const archive *a = model->state;
    zip_stat_t info;
    /* Left to guess, libzip takes a control character for a sign of the old code page. */
    const char *raw = zip_get_name(a->zip, index, ZIP_FL_ENC_RAW);
    bool is_utf8 = raw && fx_utf8_valid(fx_span_of(raw));
    if (zip_stat_index(a->zip, index, is_utf8 ? ZIP_FL_ENC_RAW : 0, &info) != 0)
        return zip_failed(a, zip_get_error(a->zip), NULL, err);
    /* PyTorch can be told to write zeros for the CRCs. */
    *entry = (fx_zip_entry){.name = info.name,
                            .index = index,
                            .size = info.size,
                            .stored_size = info.comp_size,
                            .has_crc = info.crc != 0,
                            .seekable = info.comp_method == ZIP_CM_STORE};
    bool is_too_dense = info.size / FX_DEFLATE_MAX_RATIO > info.comp_size;
    const char *method = rare_method(info.comp_method);
    if (method && (is_too_dense || !zip_compression_method_supported(info.comp_method, 0)))
        return fx_fail_with_hint(err, FX_ERR_DATA, "unpack it, and zip it again with deflate",
                                 "its zip member '%s' is compressed with %s, %s", info.name, method,
                                 is_too_dense ? "to under a thousandth, which is past fx's limit"
                                              : "which this libzip cannot undo");
    if (info.comp_size > model->size ||
        (entry->seekable ? info.size != info.comp_size : is_too_dense))
        return fx_reject(err,
                         "its zip member '%s' claims %" PRIu64 " bytes, which the file cannot hold",
                         info.name, entry->size);
    return FX_OK;
}

fx_status fx_zip_find(const fx_model *model, const char *name, fx_zip_entry *entry, fx_error *err)
{
    zip_int64_t index = zip_name_locate(((const archive *)model->state)->zip, name, 0);
    *entry = (fx_zip_entry){0};
    return index < 0 ? FX_OK : fx_zip_entry_at(model, (size_t)index, entry, err);
}

fx_status fx_zip_check_names(const fx_model *model, fx_error *err)
{
    enum { SIZES_FOLLOW = 8 };
    zip_t *zip = ((const archive *)model->state)->zip;
    uint8_t header[HEADER_SIZE];
    char name[UINT16_MAX + 1];
    for (uint64_t at = 0, index = 0; index < fx_zip_count(model); index++) {
        FX_TRY(fx_input_read(&model->input, at, header, sizeof header, err));
        if (!fx_span_starts_with((fx_span){header, sizeof header}, HEADER_MARK))
            break;
        size_t length = fx_load(header + NAME_LENGTH_AT, 2);
        FX_TRY(fx_input_read(&model->input, at + HEADER_SIZE, name, length, err));
        name[length] = '\0';

        zip_stat_t info;
        /* By position first: libzip finds no name that has a control character in it. */
        if ((zip_stat_index(zip, index, ZIP_FL_ENC_RAW, &info) != 0 ||
             !fx_streq(info.name, name)) &&
            zip_stat(zip, name, ZIP_FL_ENC_RAW, &info) != 0)
            return fx_reject(err, "its zip member '%.200s' has another name in the directory",
                             name);
        if (header[FLAGS_AT] & SIZES_FOLLOW)
            break; /* It was written to a stream, and the next header is not simply next. */
        at += HEADER_SIZE + length + fx_load(header + EXTRA_LENGTH_AT, 2) + info.comp_size;
    }
    return FX_OK;
}

void fx_zip_member_release(fx_zip_member *member)
{
    if (member->file)
        zip_fclose(member->file);
    member->file = NULL;
}

static fx_status member_failed(const fx_zip_member *member, fx_error *err)
{
    const archive *a = member->model->state;
    return zip_failed(a, member->file ? zip_file_get_error(member->file) : zip_get_error(a->zip),
                      member->entry.name, err);
}

static fx_status restart(fx_zip_member *member, fx_error *err)
{
    fx_zip_member_release(member);
    member->file =
        zip_fopen_index(((const archive *)member->model->state)->zip, member->entry.index, 0);
    member->position = 0;
    member->has_jumped = false;
    return member->file ? FX_OK : member_failed(member, err);
}

static fx_status read_on(fx_zip_member *member, void *to, size_t size, fx_error *err)
{
    zip_int64_t got = size ? zip_fread(member->file, to, size) : 0;
    if (got < 0)
        return member_failed(member, err);
    if ((size_t)got < size)
        return fx_reject(err, "its zip member '%s' is shorter than it should be",
                         member->entry.name);
    member->position += size;
    return FX_OK;
}

static fx_status skip_to(fx_zip_member *member, uint64_t offset, fx_error *err)
{
    uint8_t skipped[FX_ZIP_PIECE];
    while (member->position < offset)
        FX_TRY(read_on(member, skipped, FX_MIN(offset - member->position, sizeof skipped), err));
    return FX_OK;
}

fx_status fx_zip_read(fx_zip_member *member, uint64_t offset, void *to, size_t size, fx_error *err)
{
    enum { SHORT_HOP = 4096 };
    if (member->entry.source)
        return fx_input_read(member->entry.source, member->entry.start + offset, to, size, err);
    if (!member->file || (offset < member->position && !member->entry.seekable))
        FX_TRY(restart(member, err));
    if (member->entry.seekable && offset - member->position > SHORT_HOP) {
        if (zip_fseek(member->file, (zip_int64_t)offset, SEEK_SET) != 0)
            return member_failed(member, err);
        member->position = offset;
        member->has_jumped = true;
    }
    FX_TRY(skip_to(member, offset, err));
    return read_on(member, to, size, err);
}

fx_status fx_zip_verify(fx_zip_member *member, fx_error *err)
{
    if (!member->entry.has_crc)
        return FX_OK;
    bool *verified = &((const archive *)member->model->state)->verified[member->entry.index];
    if (*verified)
        return FX_OK;
    if (!member->file || member->has_jumped)
        FX_TRY(restart(member, err));
    FX_TRY(skip_to(member, member->entry.size, err));
    /* libzip compares the CRC when it is asked for more than there is. */
    uint8_t extra;
    zip_int64_t got = zip_fread(member->file, &extra, 1);
    if (got != 0)
        return got < 0 ? member_failed(member, err)
                       : fx_reject(err, "its zip member '%s' is longer than it should be",
                                   member->entry.name);
    *verified = true;
    return FX_OK;
}

fx_status fx_zip_load(const fx_model *model, const fx_zip_entry *entry, fx_buf *contents,
                      fx_error *err)
{
    fx_zip_member member = {.model = model, .entry = *entry};
    uint8_t *room = fx_buf_room(contents, entry->size);
    fx_status st = room ? fx_zip_read(&member, 0, room, entry->size, err) : fx_out_of_memory(err);
    if (st == FX_OK) {
        contents->size += entry->size;
        st = fx_zip_verify(&member, err);
    }
    fx_zip_member_release(&member);
    return st;
}

fx_status fx_zip_spool(fx_zip_member *member, fx_input *copy, fx_error *err)
{
    uint8_t piece[FX_ZIP_PIECE];
    FX_TRY(fx_spool_create(copy, err));
    while (copy->size < member->entry.size) {
        size_t size = FX_MIN(member->entry.size - copy->size, sizeof piece);
        FX_TRY(fx_zip_read(member, copy->size, piece, size, err));
        FX_TRY(fx_spool_append(copy, piece, size, err));
    }
    FX_TRY(fx_zip_verify(member, err));
    return fx_spool_finish(copy, err);
}
