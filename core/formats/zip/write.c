/* The zip container, with zip64 fields wherever a size, an offset or the count needs them. */
#include "core/formats/zip/write.h"

#include <isa-l/crc.h>

enum {
    LOCAL_HEADER = 0x04034b50,
    CENTRAL_HEADER = 0x02014b50,
    END_RECORD = 0x06054b50,
    END_RECORD_64 = 0x06064b50,
    END_LOCATOR_64 = 0x07064b50,
    VERSION_ZIP64 = 45,
    MADE_ON_UNIX = 3 << 8,
    FLAG_UTF8 = 0x800,
    FIRST_DAY_OF_1980 = 0x21, /* A fixed date keeps the output repeatable. */
    EXTRA_ZIP64 = 1,
    EXTRA_PADDING = 'F' | 'B' << 8, /* As PyTorch marks it. */
    EXTRA_HEAD_SIZE = 4,
    LOCAL_HEADER_SIZE = 30,
    LOCAL_CRC_OFFSET = 14,
    ALIGNMENT = 64,
};

/* The fields that the local and the central header have in common. */
static void append_common(fx_buf *to, const fx_zip_writer *zip, size_t extra_size)
{
    fx_buf_number(to, VERSION_ZIP64, 2);
    fx_buf_number(to, FLAG_UTF8, 2);
    fx_buf_fill(to, 0, 4); /* Stored; midnight. */
    fx_buf_number(to, FIRST_DAY_OF_1980, 2);
    fx_buf_number(to, zip->crc, 4);
    fx_buf_number(to, FX_MIN(zip->member_size, UINT32_MAX), 4);
    fx_buf_number(to, FX_MIN(zip->member_size, UINT32_MAX), 4);
    fx_buf_number(to, zip->name.size, 2);
    fx_buf_number(to, extra_size, 2);
}

static size_t zip64_size(const fx_zip_writer *zip, uint64_t offset)
{
    size_t size = (zip->member_size >= UINT32_MAX ? 16U : 0) + (offset >= UINT32_MAX ? 8U : 0);
    return size ? EXTRA_HEAD_SIZE + size : 0;
}

static void append_name_and_zip64(fx_buf *to, const fx_zip_writer *zip, uint64_t offset)
{
    fx_buf_append(to, zip->name.data, zip->name.size);
    if (!zip64_size(zip, offset))
        return;
    fx_buf_number(to, EXTRA_ZIP64, 2);
    fx_buf_number(to, zip64_size(zip, offset) - EXTRA_HEAD_SIZE, 2);
    if (zip->member_size >= UINT32_MAX) {
        fx_buf_number(to, zip->member_size, 8);
        fx_buf_number(to, zip->member_size, 8);
    }
    if (offset >= UINT32_MAX)
        fx_buf_number(to, offset, 8);
}

fx_status fx_zip_begin(fx_zip_writer *zip, const char *name, const char *suffix, uint64_t size,
                       fx_error *err)
{
    zip->name.size = 0;
    fx_buf_printf(&zip->name, "%s%s", name, suffix);
    FX_TRY(fx_buf_check(&zip->name, err));
    zip->member_start = fx_outfile_size(zip->out);
    zip->member_size = size;
    zip->crc = 0;

    size_t extra_size = zip64_size(zip, 0) + EXTRA_HEAD_SIZE;
    size_t padding =
        -(zip->member_start + LOCAL_HEADER_SIZE + zip->name.size + extra_size) % ALIGNMENT;
    fx_buf_number(&zip->header, LOCAL_HEADER, 4);
    append_common(&zip->header, zip, extra_size + padding);
    append_name_and_zip64(&zip->header, zip, 0);
    fx_buf_number(&zip->header, EXTRA_PADDING, 2);
    fx_buf_number(&zip->header, padding, 2);
    fx_buf_fill(&zip->header, 'Z', padding);
    return fx_outfile_drain(zip->out, &zip->header, err);
}

fx_status fx_zip_write(fx_zip_writer *zip, fx_span data, fx_error *err)
{
    zip->crc = crc32_gzip_refl(zip->crc, data.data, data.size);
    return fx_outfile_write(zip->out, data.data, data.size, err);
}

fx_status fx_zip_end(fx_zip_writer *zip, fx_error *err)
{
    fx_buf *entry = &zip->directory;
    fx_buf_number(entry, CENTRAL_HEADER, 4);
    fx_buf_number(entry, MADE_ON_UNIX | VERSION_ZIP64, 2);
    append_common(entry, zip, zip64_size(zip, zip->member_start));
    fx_buf_fill(entry, 0, 6); /* No comment; first disk; binary. */
    fx_buf_number(entry, 0100644U << 16, 4);
    fx_buf_number(entry, FX_MIN(zip->member_start, UINT32_MAX), 4);
    append_name_and_zip64(entry, zip, zip->member_start);
    zip->members++;
    return fx_outfile_patch(zip->out, zip->member_start + LOCAL_CRC_OFFSET, &zip->crc, 4, err);
}

fx_status fx_zip_add(fx_zip_writer *zip, const char *name, fx_span data, fx_error *err)
{
    FX_TRY(fx_zip_begin(zip, name, "", data.size, err));
    FX_TRY(fx_zip_write(zip, data, err));
    return fx_zip_end(zip, err);
}

static void append_end_64(fx_buf *to, uint64_t members, uint64_t start, uint64_t size)
{
    fx_buf_number(to, END_RECORD_64, 4);
    fx_buf_number(to, 44, 8); /* The rest of this record. */
    fx_buf_number(to, MADE_ON_UNIX | VERSION_ZIP64, 2);
    fx_buf_number(to, VERSION_ZIP64, 2);
    fx_buf_fill(to, 0, 8); /* Disk numbers. */
    fx_buf_number(to, members, 8);
    fx_buf_number(to, members, 8);
    fx_buf_number(to, size, 8);
    fx_buf_number(to, start, 8);

    fx_buf_number(to, END_LOCATOR_64, 4);
    fx_buf_number(to, 0, 4);
    fx_buf_number(to, start + size, 8);
    fx_buf_number(to, 1, 4); /* Disks. */
}

static fx_status copy_member(fx_zip_writer *zip, fx_zip_member *member, fx_error *err)
{
    uint8_t piece[FX_ZIP_PIECE];
    FX_TRY(fx_zip_begin(zip, member->entry.name, "", member->entry.size, err));
    for (uint64_t at = 0; at < member->entry.size; at += sizeof piece) {
        size_t size = FX_MIN(member->entry.size - at, sizeof piece);
        FX_TRY(fx_zip_read(member, at, piece, size, err));
        FX_TRY(fx_zip_write(zip, (fx_span){piece, size}, err));
    }
    FX_TRY(fx_zip_verify(member, err));
    return fx_zip_end(zip, err);
}

fx_status fx_zip_copy(fx_zip_writer *zip, const fx_model *from, const fx_zip_entry *entry,
                      fx_error *err)
{
    fx_zip_member member = {.model = from, .entry = *entry};
    fx_status st = copy_member(zip, &member, err);
    fx_zip_member_release(&member);
    return fx_wrap(err, st, "copying '%s'", from->path);
}

fx_status fx_zip_finish(fx_zip_writer *zip, fx_error *err)
{
    fx_buf *to = &zip->directory;
    uint64_t start = fx_outfile_size(zip->out), size = to->size;
    if (zip->members >= UINT16_MAX || start + size >= UINT32_MAX)
        append_end_64(to, zip->members, start, size);
    fx_buf_number(to, END_RECORD, 4);
    fx_buf_fill(to, 0, 4); /* Disk numbers. */
    fx_buf_number(to, FX_MIN(zip->members, UINT16_MAX), 2);
    fx_buf_number(to, FX_MIN(zip->members, UINT16_MAX), 2);
    fx_buf_number(to, FX_MIN(size, UINT32_MAX), 4);
    fx_buf_number(to, FX_MIN(start, UINT32_MAX), 4);
    fx_buf_number(to, 0, 2); /* No comment. */
    return fx_outfile_drain(zip->out, to, err);
}

void fx_zip_writer_release(fx_zip_writer *zip)
{
    fx_buf_release(&zip->directory);
    fx_buf_release(&zip->name);
    fx_buf_release(&zip->header);
}
