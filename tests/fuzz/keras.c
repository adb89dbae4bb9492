/* Targets for Keras. An input has a config on its first line, and then a link on each. */
#include "core/formats/keras/hdf5.h"
#include "core/formats/keras/tree.h"
#include "tests/fuzz/fuzz.h"

static bool is_dataset(const char *path)
{
    return *path && strchr("0123456789", path[strlen(path) - 1]);
}

/* A link is a path, and for a `vars` group perhaps a name. A final digit makes it a dataset. */
void fuzz_keras(fx_span input)
{
    fx_model *model = fuzz_model_over((fx_span){0});
    fx_error err = {0};
    char *rest = fx_arena_copy(&model->arena, input.data, input.size);
    fx_keras_links links = {FX_NEW(&model->arena, fx_keras_link, input.size), 0}, weights;
    promise(rest && links.items);
    const char *config = strsep(&rest, "\n");
    for (char *name; (name = strsep(&rest, "\n"));) {
        const char *path = strsep(&name, " ");
        links.items[links.count++] = (fx_keras_link){path, name, is_dataset(path), !name};
    }
    if (fuzz_accepts(fx_keras_name_weights(model, links, fx_span_of(config), &weights, &err), &err))
        promise(weights.count <= links.count);
    fx_model_free(model);
}

#ifdef FX_HDF5_LIBRARY
#include "core/base/spool.h"
#include "core/model/rearrange.h"
#include "core/model/view.h"

static void put_texts(hid_t group, const char *name, const char *const *texts, hsize_t count)
{
    hid_t type = fx_h5.H5Tcopy(*fx_h5.H5T_C_S1_g), space = fx_h5.H5Screate_simple(1, &count, NULL);
    fx_h5.H5Tset_size(type, H5T_VARIABLE);
    hid_t attribute = fx_h5.H5Acreate2(group, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    fx_h5.H5Awrite(attribute, type, (const void *)texts);
    fx_hdf5_close(attribute);
    fx_hdf5_close(space);
    fx_hdf5_close(type);
}

/* `words` are the name of an attribute and its texts, or NULL. */
static void put_group(hid_t file, hid_t links, const char *path, char *words)
{
    const char *texts[64], *attribute = strsep(&words, " ");
    size_t count = 0;
    while (words && count < FX_COUNT(texts))
        texts[count++] = strsep(&words, " ");
    fx_hdf5_close(fx_h5.H5Gcreate2(file, path, links, H5P_DEFAULT, H5P_DEFAULT));
    hid_t group = fx_h5.H5Gopen2(file, path, H5P_DEFAULT);
    if (attribute)
        put_texts(group, attribute, texts, count);
    fx_hdf5_close(group);
}

/* Its size follows from its name, so that some shapes are equal and some are not. */
static void put_dataset(hid_t file, hid_t links, const char *path)
{
    static const float values[4];
    hsize_t count = strlen(path) % FX_COUNT(values) + 1;
    hid_t type = fx_h5.types[FX_F32], space = fx_h5.H5Screate_simple(1, &count, NULL);
    hid_t id = fx_h5.H5Dcreate2(file, path, type, space, links, H5P_DEFAULT, H5P_DEFAULT);
    fx_h5.H5Dwrite(id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values);
    fx_hdf5_close(id);
    fx_hdf5_close(space);
}

/* What HDF5 refuses to make is left out. */
static void write_hdf5(const char *path, const char *config, char *lines)
{
    fx_hdf5_lock();
    promise(fx_hdf5_load(&(fx_error){0}) == FX_OK);
    hid_t file = fx_h5.H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, fx_h5.file_access);
    hid_t links = fx_h5.H5Pcreate(*fx_h5.H5P_CLS_LINK_CREATE_ID_g);
    fx_h5.H5Pset_create_intermediate_group(links, true);
    for (char *words; (words = strsep(&lines, "\n"));) {
        const char *link = strsep(&words, " ");
        if (words && fx_streq(words, "model_config"))
            put_texts(file, words, &config, 1);
        else if (!words && is_dataset(link))
            put_dataset(file, links, link);
        else
            put_group(file, links, link, words);
    }
    fx_hdf5_close(links);
    promise(fx_h5.H5Fclose(file) >= 0);
    fx_hdf5_unlock();
}

/* Each array must end up in one place, and each place get one array. */
static void place_arrays(const fx_model *keras)
{
    fx_model *arrays;
    fx_error err = {0};
    promise(fx_view_new(&arrays, keras, &err) == FX_OK);
    (void)fuzz_accepts(fx_view_order_as_arrays(arrays, keras, NULL, &err), &err);
    promise(fx_view_positional(arrays, &err) == FX_OK);
    bool *is_used = FX_NEW(&arrays->arena, bool, keras->count);
    bool fits = fuzz_accepts(fx_view_like(arrays, keras, false, &err), &err);
    for (size_t i = 0; fits && i < keras->count; i++) {
        bool *used = &is_used[(const fx_tensor *)arrays->tensors[i].detail - keras->tensors];
        promise(!*used);
        *used = true;
    }
    fx_model_free(arrays);
}

/* The links are made in a real file, and that goes into a .keras. Its bytes are libhdf5's own,
 * since a fault in reading others would be that library's, and fx reads them in a child first. */
void fuzz_keras_archive(fx_span input)
{
    fx_arena arena = {0};
    fx_input spool = {0};
    fx_buf weights = {0}, archive = {0};
    fx_error err = {0};
    char *lines = fx_arena_copy(&arena, input.data, input.size);
    promise(lines && fx_spool_create(&spool, &err) == FX_OK);
    const char *config = strsep(&lines, "\n");
    write_hdf5(spool.spool, config, lines);
    promise(fx_read_file(spool.spool, INT32_MAX, &weights, &err) == FX_OK);
    fx_input_release(&spool);

    const fuzz_member members[] = {{"config.json", fx_span_of(config)},
                                   {"model.weights.h5", fx_buf_span(&weights)}};
    fuzz_zip(&archive, members, FX_COUNT(members));
    fx_model *model = fuzz_model_over(fx_buf_span(&archive));
    model->format = fx_format_keras.name;
    fx_status st = fx_format_keras.read(model, fuzz_options(), &err);
    if (st == FX_OK)
        st = fx_model_index_names(model, &err);
    if (st == FX_OK)
        place_arrays(model);
    fuzz_read_model(model, st, &err);
    fx_buf_release(&archive);
    fx_buf_release(&weights);
    fx_arena_release(&arena);
}

#else

/* Without HDF5 there is only the naming to reach. */
void fuzz_keras_archive(fx_span input)
{
    fuzz_keras(input);
}

#endif
