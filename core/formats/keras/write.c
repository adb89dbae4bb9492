/* Writes Keras's legacy .h5. HDF5 lays out the file and reserves the datasets; the values are then
 * streamed into place. */
#include "core/formats/keras/hdf5.h"

#ifdef FX_HDF5_LIBRARY
#include "core/base/limits.h"
#include "core/formats/keras/arrange.h"
#include "core/formats/keras/fill.h"
#include "core/model/keras_names.h"

/* An attribute must fit in the 64 KiB of its group's header. */
enum { ATTRIBUTE_LIMIT = 64000 };

typedef struct {
    const fx_model *model;
    fx_outfile *out;
    fx_arena arena;
    fx_keras_layers layers;
    uint64_t *offsets; /* By position in the model. */
    hid_t file, links, creation;
} writer;

/* `count` strings of `width` bytes; with a NULL count, one scalar string. */
static bool put_strings(hid_t group, const char *name, const char *strings, size_t width,
                        const hsize_t *count)
{
    hid_t type = fx_h5.H5Tcopy(*fx_h5.H5T_C_S1_g);
    hid_t space = count ? fx_h5.H5Screate_simple(1, count, NULL) : fx_h5.H5Screate(H5S_SCALAR);
    fx_h5.H5Tset_size(type, width);
    fx_h5.H5Tset_strpad(type, H5T_STR_NULLPAD);
    hid_t attribute = fx_h5.H5Acreate2(group, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    bool written = fx_h5.H5Awrite(attribute, type, strings) >= 0;
    fx_hdf5_close(attribute);
    fx_hdf5_close(space);
    fx_hdf5_close(type);
    return written;
}

/* A list too long for one attribute is split into name0, name1 and so on, as Keras does. */
static bool put_names(writer *w, hid_t group, const char *name, const char *const *items,
                      size_t count)
{
    size_t width = 1;
    for (size_t i = 0; i < count; i++)
        width = FX_MAX(width, strlen(items[i]));
    char *packed = fx_arena_alloc(&w->arena, count, width);
    for (size_t i = 0; packed && i < count; i++)
        memcpy(packed + i * width, items[i], strlen(items[i]));

    size_t most = FX_MAX(ATTRIBUTE_LIMIT / width, (size_t)1);
    if (!packed || count <= most)
        return packed && put_strings(group, name, packed, width, &(hsize_t){count});
    for (size_t first = 0; first < count; first += most)
        if (!put_strings(group, fx_label_printf("%s%zu", name, first / most).text,
                         packed + first * width, width, &(hsize_t){FX_MIN(count - first, most)}))
            return false;
    return true;
}

static bool reserve_dataset(writer *w, hid_t group, const fx_tensor *tensor)
{
    hsize_t sizes[FX_MAX_RANK];
    for (size_t i = 0; i < tensor->rank; i++)
        sizes[i] = tensor->shape[i];
    hid_t space = fx_h5.H5Screate_simple((int)tensor->rank, sizes, NULL);
    hid_t id = fx_h5.H5Dcreate2(group, tensor->name, fx_h5.types[tensor->dtype], space, w->links,
                                w->creation, H5P_DEFAULT);
    haddr_t offset = fx_h5.H5Dget_offset(id);
    w->offsets[tensor - w->model->tensors] = offset;
    fx_hdf5_close(id);
    fx_hdf5_close(space);
    return id >= 0 && (offset != HADDR_UNDEF || tensor->count == 0);
}

static bool put_layer(writer *w, const fx_keras_weight *weights, size_t count)
{
    const char **names = FX_NEW(&w->arena, const char *, count);
    hid_t group = fx_h5.H5Gcreate2(w->file, weights->layer, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    bool written = names;
    for (size_t i = 0; written && i < count; i++) {
        names[i] = weights[i].tensor->name;
        written = reserve_dataset(w, group, weights[i].tensor);
    }
    written = written && put_names(w, group, "weight_names", names, count);
    fx_hdf5_close(group);
    return written;
}

static fx_status put_layers(writer *w, fx_error *err)
{
    const char **layers = FX_NEW(&w->arena, const char *, w->model->count);
    size_t layer_count = 0;
    if (!layers)
        return fx_out_of_memory(err);
    for (size_t first = 0, count; first < w->model->count; first += count) {
        const fx_keras_weight *weights = w->layers.weights + first;
        count = fx_keras_layer_size(&w->layers, first);
        if (!fx_streq(weights->layer, FX_KERAS_OWN_WEIGHTS))
            layers[layer_count++] = weights->layer;
        if (!put_layer(w, weights, count))
            return fx_fail_with_hint(err, FX_ERR_IO,
                                     "check that no tensor's name is a folder of another's",
                                     "HDF5 cannot store the layer '%s'", weights->layer);
    }
    /* Without a version, Keras 2 takes the weights for Keras 1's and transposes some. */
    if (!put_names(w, w->file, "layer_names", layers, layer_count) ||
        !put_strings(w->file, "backend", "tensorflow", 10, NULL) ||
        !put_strings(w->file, "keras_version", "2.13.1", 6, NULL))
        return fx_fail(err, FX_ERR_IO, "HDF5 cannot store the list of layers");
    return FX_OK;
}

static fx_status lay_out(const char *path, void *user, fx_error *err)
{
    writer *w = user;
    fx_hdf5_lock();
    w->links = fx_h5.H5Pcreate(*fx_h5.H5P_CLS_LINK_CREATE_ID_g);
    w->creation = fx_h5.H5Pcreate(*fx_h5.H5P_CLS_DATASET_CREATE_ID_g);
    fx_h5.H5Pset_create_intermediate_group(w->links, true);
    fx_h5.H5Pset_alloc_time(w->creation, H5D_ALLOC_TIME_EARLY);
    fx_h5.H5Pset_fill_time(w->creation, H5D_FILL_TIME_NEVER);
    fx_h5.H5Pset_obj_track_times(w->creation, false); /* For repeatable output. */
    w->file = fx_h5.H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, fx_h5.file_access);

    fx_status st = w->file < 0 ? FX_OK : put_layers(w, err);
    fx_hdf5_close(w->creation);
    fx_hdf5_close(w->links);
    if ((w->file < 0 || fx_h5.H5Fclose(w->file) < 0) && st == FX_OK)
        st = fx_fail_errno(err, FX_ERR_IO, "HDF5 cannot write the file");
    fx_hdf5_unlock();
    return st;
}

static fx_status write_chunk(void *user, const fx_chunk *chunk, fx_error *err)
{
    const writer *w = user;
    return fx_hdf5_patch(w->out, w->offsets[chunk->position], chunk, err);
}

fx_status fx_keras_write(const fx_model *model, fx_outfile *out, const fx_write_options *options,
                         fx_error *err)
{
    fx_hdf5_lock();
    fx_status st = fx_hdf5_load(err);
    fx_hdf5_unlock();
    if (st != FX_OK)
        return st;

    writer w = {.model = model, .out = out, .layers = {.model = model}};
    w.offsets = FX_NEW(&w.arena, uint64_t, model->count);
    st = w.offsets ? fx_keras_arrange(&w.layers, err) : fx_out_of_memory(err);
    for (size_t i = 0; st == FX_OK && i < model->count; i++)
        if (!fx_h5.types[model->tensors[i].dtype])
            st = fx_lacks_dtype(&model->tensors[i], "Keras's .h5", err);
    if (st == FX_OK)
        st = fx_outfile_lend(out, lay_out, &w, err);
    if (st == FX_OK)
        st = fx_walk(model, &(fx_visitor){.finish = write_chunk, .user = &w}, options->ctx, err);
    fx_arena_release(&w.layers.arena);
    fx_arena_release(&w.arena);
    return st;
}

#endif
