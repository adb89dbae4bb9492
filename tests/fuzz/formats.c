/* Targets for model files. Those inside a zip are wrapped here, so that no CRC stops the fuzzer. */
#include <isa-l/crc.h>

#include "core/base/path.h"
#include "core/base/spool.h"
#include "core/formats/distcp/distcp.h"
#include "core/formats/numpy/pickled.h"
#include "core/formats/tensor_db/tensor_db.h"
#include "pipelines/model_file.h"
#include "tests/fuzz/fuzz.h"

/* Without a format, it is recognised by content. */
static void read_as(const fx_format *format, fx_span file)
{
    fx_model *model = fuzz_model_over(file);
    fx_error err = {0};
    fx_status st = format ? format->read(model, fuzz_options(), &err)
                          : fx_model_read_index(model, fuzz_options(), &err);
    fuzz_read_model(model, st, &err);
}

void fuzz_proto(fx_span input)
{
    read_as(NULL, input);
}

/* The input is a header that ends at its first NUL, and also a whole file or an index of shards. */
void fuzz_safetensors(fx_span input)
{
    fx_buf file = {0};
    const uint8_t *data = memchr(input.data, '\0', input.size);
    fx_buf_number(&file, data ? (size_t)(data - input.data) : input.size, 8);
    fx_buf_append(&file, input.data, input.size);
    read_as(&fx_format_safetensors, fx_buf_span(&file));
    read_as(NULL, input);
    fx_buf_release(&file);
}

static void put_member_fields(fx_buf *to, fuzz_member m)
{
    fx_buf_number(to, 20, 2);
    fx_buf_fill(to, 0, 8);
    fx_buf_number(to, crc32_gzip_refl(0, m.content.data, m.content.size), 4);
    fx_buf_number(to, m.content.size, 4);
    fx_buf_number(to, m.content.size, 4);
    fx_buf_number(to, strlen(m.name), 4);
}

void fuzz_zip(fx_buf *file, const fuzz_member *members, size_t count)
{
    fx_buf directory = {0};
    for (const fuzz_member *m = members; m < members + count; m++) {
        fx_buf_append(&directory, "PK\1\2\24", 6);
        put_member_fields(&directory, *m);
        fx_buf_fill(&directory, 0, 10);
        fx_buf_number(&directory, file->size, 4);
        fx_buf_puts(&directory, m->name);

        fx_buf_puts(file, "PK\3\4");
        put_member_fields(file, *m);
        fx_buf_puts(file, m->name);
        fx_buf_append(file, m->content.data, m->content.size);
    }
    size_t start = file->size;
    fx_buf_append(file, directory.data, directory.size);
    fx_buf_append(file, "PK\5\6\0\0\0", 8);
    fx_buf_number(file, count << 16 | count, 4);
    fx_buf_number(file, start << 32 | directory.size, 8);
    fx_buf_fill(file, 0, 2);
    fx_buf_release(&directory);
}

static void read_zipped(const fx_format *format, const fuzz_member *members, size_t count)
{
    fx_buf file = {0};
    fuzz_zip(&file, members, count);
    read_as(format, fx_buf_span(&file));
    fx_buf_release(&file);
}

void fuzz_npy(fx_span input)
{
    read_zipped(&fx_format_npz, &(fuzz_member){"w.npy", input}, 1);
}

void fuzz_lone_npy(fx_span input)
{
    read_as(&fx_format_npy, input);
}

/* The input is the pickle in an array of objects. */
void fuzz_flower(fx_span input)
{
    static const char header[] = "\x93NUMPY\1\0\x34\0"
                                 "{'descr': '|O', 'fortran_order': False, 'shape': ()}";
    fx_buf array = {0};
    fx_buf_append(&array, header, sizeof header - 1);
    fx_buf_append(&array, input.data, input.size);
    read_zipped(&fx_format_npz, &(fuzz_member){"arr_0.npy", fx_buf_span(&array)}, 1);
    fx_buf_release(&array);
}

void fuzz_tensor_db(fx_span input)
{
    fx_model *model = fuzz_model_over(input);
    fx_error err = {0};
    promise(fx_spool_create(&model->input, &err) == FX_OK &&
            fx_spool_append(&model->input, input.data, input.size, &err) == FX_OK);
    fuzz_read_model(model, fx_format_tensor_db.read(model, fuzz_options(), &err), &err);
}

/* The input is a row of a tensor.db. */
void fuzz_lone_pickle(fx_span input)
{
    fx_model *model = fuzz_model_over(input);
    fx_error err = {0};
    fuzz_read_model(model, fx_add_lone_pickle(model, "w", &model->input, 0, input.size, &err),
                    &err);
}

/* The input is a .metadata for the files in tests/data/distcp. */
void fuzz_distcp(fx_span input)
{
    fx_model *model = fuzz_model_over(input);
    fx_error err = {0};
    model->path = fx_path_join(&model->arena, fx_path_parent(&model->arena, model->path),
                               "distcp/good/fuzzed");
    fuzz_read_model(model, fx_format_distcp.read(model, fuzz_options(), &err), &err);
}

void fuzz_old_torch(fx_span input)
{
    read_as(&fx_format_pytorch, input);
    read_as(&fx_format_pickle, input);
}

/* What follows the input's last NUL is also the source of TorchScript's classes. */
void fuzz_pickle(fx_span input)
{
    static const uint8_t storage[96];
    const uint8_t *end = memrchr(input.data, '\0', input.size);
    size_t start = end ? (size_t)(end - input.data) + 1 : 0;
    fx_span source = {input.data + start, input.size - start};
    const fuzz_member members[] = {{"m/data.pkl", input},
                                   {"m/code/__torch__.py", source},
                                   {"m/data/0", {storage, sizeof storage}},
                                   {"m/data/1", {storage, sizeof storage / 2}},
                                   {"m/version", fx_span_of("3\n")}};
    read_zipped(&fx_format_pytorch, members, FX_COUNT(members));
}
