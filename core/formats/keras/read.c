/* Reads Keras's legacy .h5: `layer_names` lists groups, and each one's `weight_names` its datasets.
 * HDF5 only locates the data; an ordinary dataset is then read like any other file's. */
#include "core/formats/keras/hdf5.h"

#ifdef FX_HDF5_LIBRARY
#include <stdlib.h>
#include <sys/stat.h>

#include "core/base/inflate.h"
#include "core/base/limits.h"
#include "core/formats/keras/archive.h"
#include "core/formats/keras/names.h"
#include "core/formats/keras/rehearsal.h"
#include "core/model/view.h"

typedef struct {
    const char **items;
    size_t count;
} names;

typedef struct {
    hid_t file, group_access, dataset_access;
    names listed;            /* The paths of the datasets that Keras would load. */
    fx_keras_entry *entries; /* One for each tensor. */
} keras_file;

typedef struct {
    fx_reader reader;
    uint8_t *values;
} whole_reader;

static fx_status damaged(const char *what, fx_error *err)
{
    return fx_reject(err, "HDF5 cannot read %s", what);
}

/* A model must not be able to pull in other files. */
static herr_t refuse_link(const char *file, const char *group, const char *other_file,
                          const char *object, unsigned *flags, hid_t access, void *user)
{
    (void)file, (void)group, (void)other_file, (void)object, (void)flags, (void)access, (void)user;
    return -1;
}

static fx_status read_strings(fx_model *model, hid_t attribute, hid_t type, size_t count,
                              names *list, fx_error *err)
{
    bool variable = fx_h5.H5Tis_variable_str(type) > 0;
    size_t width = variable ? sizeof(char *) : fx_h5.H5Tget_size(type);
    if (fx_h5.H5Tget_class(type) != H5T_STRING || count > FX_MAX_TENSORS || width > FX_MAX_NAME ||
        count * width > model->size)
        return damaged("its list of names", err);
    void *raw = fx_arena_alloc(&model->arena, count, width);
    if (!raw)
        return fx_out_of_memory(err);
    if (fx_h5.H5Aread(attribute, type, raw) < 0)
        return damaged("its list of names", err);

    bool complete = true;
    for (size_t i = 0; i < count; i++) {
        char *text = variable ? ((char **)raw)[i] : (char *)raw + i * width;
        const char *copy = fx_arena_copy(&model->arena, text,
                                         !text      ? 0
                                         : variable ? strlen(text)
                                                    : width);
        const char **items = fx_arena_grow(&model->arena, list->items, list->count, sizeof *items);
        if (variable)
            fx_h5.H5free_memory(text);
        complete &= copy && items;
        if (copy && items) {
            list->items = items;
            items[list->count++] = copy;
        }
    }
    return complete ? FX_OK : fx_out_of_memory(err);
}

static fx_status read_attribute(fx_model *model, hid_t group, const char *name, names *list,
                                fx_error *err)
{
    hid_t attribute = fx_h5.H5Aopen(group, name, H5P_DEFAULT);
    hid_t type = fx_h5.H5Aget_type(attribute), space = fx_h5.H5Aget_space(attribute);
    hssize_t count = fx_h5.H5Sget_simple_extent_npoints(space);
    fx_status st = count ? read_strings(model, attribute, type, (size_t)count, list, err) : FX_OK;
    fx_hdf5_close(space);
    fx_hdf5_close(type);
    fx_hdf5_close(attribute);
    return st;
}

/* Keras splits a long list into name0, name1 and so on. */
static fx_status read_names(fx_model *model, hid_t group, const char *name, names *list,
                            fx_error *err)
{
    *list = (names){0};
    if (fx_h5.H5Aexists(group, fx_label_printf("%s0", name).text) <= 0)
        return read_attribute(model, group, name, list, err);
    for (int piece = 0; fx_h5.H5Aexists(group, fx_label_printf("%s%d", name, piece).text) > 0;
         piece++)
        FX_TRY(read_attribute(model, group, fx_label_printf("%s%d", name, piece).text, list, err));
    return FX_OK;
}

static bool find_dtype(hid_t type, fx_dtype *dtype)
{
    H5T_class_t class = fx_h5.H5Tget_class(type);
    fx_kind kind = class == H5T_FLOAT                        ? FX_KIND_FLOAT
                   : fx_h5.H5Tget_sign(type) == H5T_SGN_NONE ? FX_KIND_UNSIGNED
                                                             : FX_KIND_SIGNED;
    for (int i = 0; (class == H5T_FLOAT || class == H5T_INTEGER) && i < FX_DTYPE_COUNT; i++) {
        *dtype = (fx_dtype)i;
        if (fx_h5.types[i] && fx_dtypes[i].kind == kind &&
            fx_dtypes[i].size == fx_h5.H5Tget_size(type))
            return true;
    }
    return false;
}

typedef struct {
    const char *path;
    hid_t id, type, space, creation;
} dataset;

static fx_status add_dataset(fx_model *model, const char *name, const dataset *d, fx_error *err)
{
    hsize_t sizes[H5S_MAX_RANK];
    uint64_t shape[H5S_MAX_RANK];
    int rank = fx_h5.H5Sget_simple_extent_ndims(d->space);
    if (rank < 0 || rank > H5S_MAX_RANK ||
        fx_h5.H5Sget_simple_extent_dims(d->space, sizes, NULL) < 0)
        return damaged("its dataset", err);
    for (int i = 0; i < rank; i++)
        shape[i] = sizes[i];
    fx_tensor tensor = {.name = name,
                        .rank = (size_t)rank,
                        .shape = shape,
                        .stored_size = fx_h5.H5Dget_storage_size(d->id)};
    FX_TRY(fx_tensor_count_values(&tensor, err));
    if (!find_dtype(d->type, &tensor.dtype))
        return fx_fail_with_hint(err, FX_ERR_DATA, "save the weights as float32",
                                 "its dtype is not a plain number");
    H5D_layout_t layout = fx_h5.H5Pget_layout(d->creation);
    if (layout == H5D_VIRTUAL || fx_h5.H5Pget_external_count(d->creation) != 0)
        return fx_reject(err, "its data is in another file");

    haddr_t offset = fx_h5.H5Dget_offset(d->id);
    uint64_t size = fx_tensor_size(&tensor);
    bool fits = tensor.stored_size <= model->size &&
                (layout == H5D_CHUNKED ? size / FX_DEFLATE_MAX_RATIO <= tensor.stored_size
                                       : size == tensor.stored_size);
    if (!fits || (size && layout == H5D_CONTIGUOUS && offset > model->size - size))
        return fx_reject(err, "its data does not fit its shape %s",
                         fx_tensor_shape_label(&tensor).text);
    if (size && layout == H5D_CONTIGUOUS && fx_h5.H5Tequal(d->type, fx_h5.types[tensor.dtype]) > 0)
        tensor.offset = offset;
    else if (size)
        tensor.detail = d->path;
    return fx_model_add(model, &tensor, err);
}

static fx_status read_dataset(fx_model *model, const char *path, const char *name, fx_error *err)
{
    const keras_file *keras = model->state;
    dataset d = {.path = path, .id = fx_h5.H5Dopen2(keras->file, path, keras->dataset_access)};
    d.type = fx_h5.H5Dget_type(d.id);
    d.space = fx_h5.H5Dget_space(d.id);
    d.creation = fx_h5.H5Dget_create_plist(d.id);
    fx_status st = add_dataset(model, name, &d, err);
    fx_hdf5_close(d.creation);
    fx_hdf5_close(d.space);
    fx_hdf5_close(d.type);
    fx_hdf5_close(d.id);
    return fx_wrap(err, st, "tensor '%s'", name);
}

static fx_status read_weight(fx_model *model, const char *folder, const char *layer,
                             const char *weight, fx_error *err)
{
    keras_file *keras = model->state;
    const char *name = fx_keras_full_name(&model->arena, layer, weight);
    const char *path = fx_arena_printf(&model->arena, "%s/%s", folder, weight);
    const char **paths =
        fx_arena_grow(&model->arena, keras->listed.items, keras->listed.count, sizeof *paths);
    fx_keras_entry *entries =
        fx_arena_grow(&model->arena, keras->entries, model->count, sizeof *entries);
    if (!name || !path || !paths || !entries)
        return fx_out_of_memory(err);
    keras->entries = entries;
    entries[model->count] = (fx_keras_entry){layer, weight};
    keras->listed.items = paths;
    paths[keras->listed.count++] = path;
    return read_dataset(model, path, name, err);
}

static fx_status read_group(fx_model *model, const char *path, const char *attribute, names *list,
                            fx_error *err)
{
    const keras_file *keras = model->state;
    hid_t group = fx_h5.H5Gopen2(keras->file, path, keras->group_access);
    fx_status st = read_names(model, group, attribute, list, err);
    fx_hdf5_close(group);
    return fx_wrap(err, st, "group '%s'", path);
}

static fx_status read_layer(fx_model *model, const char *root, const char *layer, fx_error *err)
{
    names weights;
    const char *folder = fx_arena_printf(&model->arena, "%s%s", root, layer);
    FX_TRY(folder ? read_group(model, folder, "weight_names", &weights, err)
                  : fx_out_of_memory(err));
    for (size_t i = 0; i < weights.count; i++)
        FX_TRY(read_weight(model, folder, layer, weights.items[i], err));
    return FX_OK;
}

typedef struct {
    fx_model *model;
    const char *root;
    fx_status status;
    fx_error *err;
} search;

static int by_text(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static fx_status omit_if_unlisted(const search *s, const char *link)
{
    const keras_file *keras = s->model->state;
    const names *listed = &keras->listed;
    const char *path = fx_arena_printf(&s->model->arena, "%s%s", s->root, link);
    if (!path)
        return fx_out_of_memory(s->err);
    if (fx_starts_with(path, "/optimizer_weights/") ||
        (listed->count && bsearch(&path, listed->items, listed->count, sizeof path, by_text)))
        return FX_OK;
    hid_t id = fx_h5.H5Dopen2(keras->file, path, keras->dataset_access);
    fx_hdf5_close(id);
    if (id < 0) /* A group. */
        return FX_OK;

    const char *slash = strchr(link, '/');
    const char *layer = fx_arena_copy(&s->model->arena, link, strcspn(link, "/"));
    const char *name =
        layer && slash ? fx_keras_full_name(&s->model->arena, layer, slash + 1) : layer;
    fx_omission omission = {name, "it is a dataset that no layer lists",
                            "list it in 'layer_names' and 'weight_names'"};
    return name ? fx_model_omit(s->model, omission, s->err) : fx_out_of_memory(s->err);
}

static herr_t visit_link(hid_t group, const char *link, const H5L_info_t *info, void *user)
{
    (void)group, (void)info;
    search *s = user;
    s->status = omit_if_unlisted(s, link);
    return s->status != FX_OK;
}

static fx_status omit_unlisted(fx_model *model, const char *root, fx_error *err)
{
    keras_file *keras = model->state;
    search s = {model, root, FX_OK, err};
    if (keras->listed.count)
        qsort(keras->listed.items, keras->listed.count, sizeof *keras->listed.items, by_text);
    hid_t group = fx_h5.H5Gopen2(keras->file, root, keras->group_access);
    herr_t result = fx_h5.H5Lvisit(group, H5_INDEX_NAME, H5_ITER_NATIVE, visit_link, &s);
    fx_hdf5_close(group);
    return result < 0 ? damaged("its groups", err) : s.status;
}

static fx_status note_extras(fx_model *model, fx_error *err)
{
    const keras_file *keras = model->state;
    if (fx_h5.H5Aexists(keras->file, "model_config") > 0)
        FX_TRY(fx_model_add_extra(model, (fx_extra){"model_config", "architecture", false}, err));
    if (fx_h5.H5Lexists(keras->file, "optimizer_weights", H5P_DEFAULT) > 0)
        FX_TRY(fx_model_add_extra(model, (fx_extra){"optimizer_weights", "group", false}, err));
    for (size_t i = 0; i < model->count; i++)
        if (!fx_starts_with(model->tensors[i].name, keras->entries[i].layer))
            return fx_model_add_extra(model, (fx_extra){"layer_names", "nesting", false}, err);
    return FX_OK;
}

static fx_status read_layers(fx_model *model, const char *root, fx_error *err)
{
    const keras_file *keras = model->state;
    names layers, version = {0};
    FX_TRY(read_group(model, root, "layer_names", &layers, err));
    for (size_t i = 0; i < layers.count; i++)
        if (!fx_streq(layers.items[i], FX_KERAS_OWN_WEIGHTS))
            FX_TRY(read_layer(model, root, layers.items[i], err));
    if (fx_h5.H5Lexists(keras->file, fx_label_printf("%s" FX_KERAS_OWN_WEIGHTS, root).text,
                        keras->group_access) > 0)
        FX_TRY(read_layer(model, root, FX_KERAS_OWN_WEIGHTS, err));

    /* Only the spelling of names hangs on the version, so the file is of use without one. */
    bool is_keras3 = read_group(model, root, "keras_version", &version, &(fx_error){0}) == FX_OK &&
                     version.count && fx_starts_with(version.items[0], "3.");
    FX_TRY(fx_keras_use_openfl_names(model, keras->entries, is_keras3, err));
    return note_extras(model, err);
}

/* HDF5 opens only by name, and the model's path may lead to another file by now. /proc has a name
 * for the open file itself; without /proc, the path must at least still lead to it. */
static fx_status open_same_file(const fx_model *model, hid_t *file, fx_error *err)
{
    fx_label descriptor = fx_label_printf("/proc/self/fd/%d", model->input.fd);
    struct stat held, named;
    const char *name = stat(descriptor.text, &named) == 0 ? descriptor.text : model->path;
    bool is_same = fstat(model->input.fd, &held) == 0 && stat(name, &named) == 0 &&
                   held.st_dev == named.st_dev && held.st_ino == named.st_ino;
    /* HDF5 also refuses a file that has lost its last name. */
    if (!is_same || held.st_nlink == 0)
        return fx_fail_with_hint(err, FX_ERR_IO,
                                 "wait until its writer has finished, and try again",
                                 "the file was replaced or removed while it was being read");
    *file = fx_h5.H5Fopen(name, H5F_ACC_RDONLY, fx_h5.file_access);
    return FX_OK;
}

static fx_status read_keras_3(fx_model *model, fx_error *err)
{
    const keras_file *keras = model->state;
    fx_keras_links weights;
    FX_TRY(fx_keras_list_weights(model, keras->file, keras->group_access, keras->dataset_access,
                                 &weights, err));
    for (size_t i = 0; i < weights.count; i++)
        FX_TRY(read_dataset(model, weights.items[i].path, weights.items[i].name, err));
    return FX_OK;
}

static fx_status read_index(fx_model *model, fx_error *err)
{
    keras_file *keras = model->state;
    keras->group_access = fx_h5.H5Pcreate(*fx_h5.H5P_CLS_GROUP_ACCESS_ID_g);
    keras->dataset_access = fx_h5.H5Pcreate(*fx_h5.H5P_CLS_DATASET_ACCESS_ID_g);
    FX_TRY(open_same_file(model, &keras->file, err));
    if (keras->file < 0 || fx_h5.H5Pset_elink_cb(keras->group_access, refuse_link, NULL) < 0 ||
        fx_h5.H5Pset_elink_cb(keras->dataset_access, refuse_link, NULL) < 0)
        return damaged("it: it is cut short, or its header is damaged", err);

    const char *root =
        fx_h5.H5Lexists(keras->file, "model_weights", H5P_DEFAULT) > 0 ? "/model_weights/" : "/";
    if (!root[1] && fx_h5.H5Aexists(keras->file, "layer_names") == 0 &&
        fx_h5.H5Aexists(keras->file, "layer_names0") == 0)
        return read_keras_3(model, err);
    FX_TRY(read_layers(model, root, err));
    return omit_unlisted(model, root, err);
}

static fx_status copy_chunk(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    (void)scratch, (void)err;
    size_t start = chunk * FX_CHUNK_VALUES * fx_dtype_size(reader->tensor->dtype);
    memcpy(values, ((whole_reader *)reader)->values + start, fx_chunk_size(reader->tensor, chunk));
    return FX_OK;
}

static void release_reader(fx_reader *reader)
{
    free(((whole_reader *)reader)->values);
}

/* A compressed or big-endian dataset, which Keras itself never writes, is read whole. */
static fx_status read_whole(fx_reader *reader, fx_error *err)
{
    const keras_file *keras = reader->model->state;
    const fx_tensor *tensor = reader->tensor;
    FX_TRY(fx_hdf5_load(err));
    FX_TRY(fx_input_check_unchanged(&reader->model->input, err));
    void *values = ((whole_reader *)reader)->values = fx_allocate_large(fx_tensor_size(tensor));
    reader->read = copy_chunk;
    reader->release = release_reader;
    reader->sequential = true;
    if (!values)
        return fx_out_of_memory(err);
    hid_t id = fx_h5.H5Dopen2(keras->file, tensor->detail, keras->dataset_access);
    herr_t result =
        fx_h5.H5Dread(id, fx_h5.types[tensor->dtype], H5S_ALL, H5S_ALL, H5P_DEFAULT, values);
    fx_hdf5_close(id);
    return result < 0 ? damaged("its data", err) : FX_OK;
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    if (!reader->tensor->detail)
        return fx_reader_open_plain(reader, err);
    fx_hdf5_lock();
    fx_status st = read_whole(reader, err);
    fx_hdf5_unlock();
    return st;
}

static void close_file(void *state)
{
    const keras_file *keras = state;
    fx_hdf5_lock();
    fx_hdf5_close(keras->group_access);
    fx_hdf5_close(keras->dataset_access);
    if (keras->file > 0)
        fx_h5.H5Fclose(keras->file);
    fx_hdf5_unlock();
}

const char *fx_keras_source_layer(const fx_model *model, const fx_tensor *tensor)
{
    const char *name = tensor->name;
    fx_view_trace(&model, &tensor);
    if (model->class->release != close_file || !fx_streq(name, tensor->name))
        return NULL;
    const keras_file *keras = model->state;
    return keras->entries ? keras->entries[tensor - model->tensors].layer : NULL;
}

static fx_status read_in_child(void *user, fx_error *err)
{
    fx_model *model = user;
    fx_hdf5_unlock(); /* Its copy: there is no other thread here. */
    fx_status st = read_index(model, err);
    for (size_t i = 0; st == FX_OK && i < model->count; i++) {
        fx_reader *reader;
        st = fx_reader_new(&reader, model, &model->tensors[i], err);
        fx_reader_free(reader);
    }
    if (st == FX_OK)
        close_file(model->state);
    return st;
}

/* libhdf5 trusts its input, and a damaged file can crash or hang it. So a child process reads the
 * file first, and only a file that it got through, and that is still the same, is opened here. */
static fx_status rehearse(fx_model *model, fx_error *err)
{
    /* Far more than a sound file needs, even on a busy machine or a slow network disk. */
    enum { LEAST_CPU_SECONDS = 10, BYTES_PER_CPU_SECOND = 16 << 20, WAIT_PER_CPU_SECOND = 6 };
    unsigned seconds = LEAST_CPU_SECONDS + (unsigned)(model->size / BYTES_PER_CPU_SECOND);
    fx_rehearsal rehearsal = {.run = read_in_child,
                              .user = model,
                              .cpu_seconds = seconds,
                              .wait_seconds = seconds * WAIT_PER_CPU_SECOND};
    fx_status st = fx_rehearse(&rehearsal, err);
    FX_TRY(fx_input_check_unchanged(&model->input, err));
    return st;
}

fx_status fx_keras_read(fx_model *model, const fx_read_options *options, fx_error *err)
{
    static const fx_model_class class = {
        .reader_size = sizeof(whole_reader), .open = open_reader, .release = close_file};
    (void)options;
    model->class = &class;
    model->state = FX_NEW(&model->arena, keras_file, 1);

    fx_hdf5_lock();
    fx_status st = model->state ? fx_hdf5_load(err) : fx_out_of_memory(err);
    if (st == FX_OK)
        st = rehearse(model, err);
    if (st == FX_OK)
        st = read_index(model, err);
    fx_hdf5_unlock();
    return st;
}

#endif
