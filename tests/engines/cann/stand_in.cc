// A stand-in for CANN's runtime and for HCCL, on which the real torch_npu runs with no NPU.
//
// Device memory is the host's memory. All streams share one queue, which one thread works through.
// As on an NPU, a collective only queues its work. The ranks exchange files in $STAND_IN_FOLDER.
// There are no operators: they succeed and compute nothing.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_set>
#include <vector>

namespace {

constexpr int SUCCESS = 0;
constexpr int INVALID_DEVICE = 107001;
constexpr int NO_CONTEXT = 107002;
constexpr int OUT_OF_MEMORY = 207001;
constexpr int HCCL_BAD_PARAMETER = 1;
constexpr int HCCL_FLOAT32 = 4;
constexpr size_t DEVICE_BYTES = size_t(64) << 30;
constexpr char CANN_VERSION[] = "9.0.0";

// The device's work. A position is the number of tasks that have been queued up to some moment.
class Queue {
  public:
    Queue() {
        std::thread([this] { work(); }).detach();
    }

    uint64_t push(std::function<void()> task) {
        std::lock_guard<std::mutex> lock(mutex);
        tasks.push_back(task);
        changed.notify_all();
        return ++queued;
    }

    uint64_t end() const { return queued; }

    bool has_passed(uint64_t position) const { return finished >= position; }

    int wait_for(uint64_t position) {
        std::unique_lock<std::mutex> lock(mutex);
        changed.wait(lock, [&] { return has_passed(position); });
        return SUCCESS;
    }

  private:
    void work() {
        std::unique_lock<std::mutex> lock(mutex);
        for (;;) {
            changed.wait(lock, [this] { return !tasks.empty(); });
            auto task = tasks.front();
            tasks.pop_front();
            lock.unlock();
            task();
            lock.lock();
            finished++;
            changed.notify_all();
        }
    }

    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::function<void()>> tasks;
    std::atomic<uint64_t> queued{0};
    std::atomic<uint64_t> finished{0};
};

// The queue is never destroyed, since its thread runs until the process exits.
Queue &queue() {
    static Queue *only = new Queue;
    return *only;
}

// An event is a position in the queue.
using Event = std::atomic<uint64_t>;

struct Communicator {
    std::string name;
    unsigned rank;
    unsigned size;
    unsigned collectives = 0;

    std::string file(unsigned collective, unsigned writer) const {
        return std::string(getenv("STAND_IN_FOLDER")) + "/" + name + "." +
               std::to_string(collective) + "." + std::to_string(writer);
    }
};

int current_device = -1;

// All ranks make their communicators in the same order, so the names agree.
int make_communicator(std::string name, unsigned rank, unsigned size, Communicator **made) {
    static int count = 0;
    *made = new Communicator{name + "-" + std::to_string(count++), rank, size};
    return SUCCESS;
}

// Waits until every rank has given its values, and adds them up.
void sum(const Communicator &group, unsigned collective, const char *input, float *output,
         size_t count) {
    std::string own = group.file(collective, group.rank);
    std::ofstream(own + ".new").write(input, count * sizeof(float));
    rename((own + ".new").c_str(), own.c_str());
    std::fill_n(output, count, 0);
    std::vector<float> part(1 << 16);
    for (unsigned rank = 0; rank < group.size; rank++) {
        std::string path = group.file(collective, rank);
        while (access(path.c_str(), F_OK) != 0) usleep(5000);
        std::ifstream file(path);
        for (size_t done = 0; done < count; done += part.size()) {
            size_t length = std::min(part.size(), count - done);
            file.read(reinterpret_cast<char *>(part.data()), length * sizeof(float));
            for (size_t i = 0; i < length; i++) output[done + i] += part[i];
        }
    }
    // Every rank has begun this collective, so none still reads the one before.
    unlink(group.file(collective - 1, group.rank).c_str());
}

// PyPI's torch is a CUDA build. Its allocator has taken the names of options that torch_npu
// registers too, and a name that is taken aborts the import.
__attribute__((constructor)) void free_allocator_option_names() {
    void *c10 = dlopen("libc10.so", RTLD_NOW | RTLD_NOLOAD);
    if (!c10) return;
    auto names = reinterpret_cast<std::unordered_set<std::string> &(*)()>(
        dlsym(c10, "_ZN3c1016CachingAllocator26AcceleratorAllocatorConfig14getMutableKeysB5cxx11Ev"));
    if (names) names().clear();
}

}  // namespace

extern "C" {

// Versions and options

const char *aclrtGetSocName() { return "Ascend910B3"; }

const char *aclGetRecentErrMsg() { return ""; }

// The answer is five strings of 64 bytes, and the first is the whole version.
int aclsysGetCANNVersion(int, char *version) {
    memset(version, 0, 5 * 64);
    strcpy(version, CANN_VERSION);
    return SUCCESS;
}

int aclsysGetVersionStr(char *, char *version) {
    strcpy(version, CANN_VERSION);
    return SUCCESS;
}

size_t aclGetCompileoptSize(int) { return sizeof "disable"; }

int aclGetCompileopt(int, char *value, size_t) {
    strcpy(value, "disable");
    return SUCCESS;
}

// Devices

int aclrtGetDeviceCount(uint32_t *count) {
    const char *visible = getenv("ASCEND_RT_VISIBLE_DEVICES");
    *count = visible ? 1 + std::count(visible, visible + strlen(visible), ',') : 8;
    return SUCCESS;
}

int aclrtSetDevice(int device) {
    uint32_t count;
    aclrtGetDeviceCount(&count);
    if (device < 0 || uint32_t(device) >= count) return INVALID_DEVICE;
    if (device != current_device) {
        const char *visible = getenv("ASCEND_RT_VISIBLE_DEVICES");
        fprintf(stderr, "stand-in: device %d of %s\n", device, visible ? visible : "all");
    }
    current_device = device;
    return SUCCESS;
}

int aclrtGetDevice(int *device) {
    if (current_device < 0) return NO_CONTEXT;
    *device = current_device;
    return SUCCESS;
}

int aclrtGetCurrentContext(void **context) {
    *context = &current_device;
    return SUCCESS;
}

int aclrtGetPrimaryCtxState(int device, uint32_t *, int32_t *is_active) {
    *is_active = device == current_device;
    return SUCCESS;
}

int aclrtGetLogicDevIdByUserDevId(int user_id, int *logical_id) {
    *logical_id = user_id;
    return SUCCESS;
}

// Memory

int aclrtGetMemInfo(int, size_t *available, size_t *total) {
    *available = DEVICE_BYTES;
    *total = DEVICE_BYTES;
    return SUCCESS;
}

int aclrtMalloc(void **memory, size_t bytes, int) {
    if (bytes > DEVICE_BYTES || posix_memalign(memory, 512, bytes) != 0) return OUT_OF_MEMORY;
    return SUCCESS;
}

int aclrtMallocAlign32(void **memory, size_t bytes, int) { return aclrtMalloc(memory, bytes, 0); }

int aclrtMallocHost(void **memory, size_t bytes) { return aclrtMalloc(memory, bytes, 0); }

int aclrtFree(void *memory) {
    free(memory);
    return SUCCESS;
}

int aclrtFreeHost(void *memory) { return aclrtFree(memory); }

int aclrtMemcpy(void *to, size_t, const void *from, size_t bytes, int) {
    memcpy(to, from, bytes);
    return SUCCESS;
}

int aclrtMemcpyAsync(void *to, size_t, const void *from, size_t bytes, int, void *) {
    queue().push([=] { memcpy(to, from, bytes); });
    return SUCCESS;
}

// Streams and events

int aclrtCreateStream(void **stream) {
    *stream = new char;
    return SUCCESS;
}

int aclrtCreateStreamWithConfig(void **stream, uint32_t, uint32_t) {
    return aclrtCreateStream(stream);
}

int aclrtStreamQuery(void *, int *is_busy) {
    *is_busy = !queue().has_passed(queue().end());
    return SUCCESS;
}

int aclrtSynchronizeStream(void *) { return queue().wait_for(queue().end()); }

int aclrtSynchronizeStreamWithTimeout(void *, int) { return queue().wait_for(queue().end()); }

int aclrtSynchronizeDevice() { return queue().wait_for(queue().end()); }

int aclrtSynchronizeDeviceWithTimeout(int) { return queue().wait_for(queue().end()); }

int aclrtCreateEventWithFlag(Event **event, uint32_t) {
    *event = new Event(0);
    return SUCCESS;
}

int aclrtCreateEventExWithFlag(Event **event, uint32_t flag) {
    return aclrtCreateEventWithFlag(event, flag);
}

int aclrtRecordEvent(Event *event, void *) {
    *event = queue().push([] {});
    return SUCCESS;
}

int aclrtQueryEventStatus(Event *event, int *is_complete) {
    *is_complete = queue().has_passed(*event);
    return SUCCESS;
}

int aclrtQueryEventWaitStatus(Event *event, int *is_pending) {
    *is_pending = !queue().has_passed(*event);
    return SUCCESS;
}

int aclrtSynchronizeEvent(Event *event) { return queue().wait_for(*event); }

// HCCL

int HcclGetRootInfo(char *root) {
    memset(root, 0, 64);
    sprintf(root, "root%d", getpid());
    return SUCCESS;
}

int HcclCommInitRootInfo(unsigned size, const char *root, unsigned rank, Communicator **made) {
    return make_communicator(root, rank, size, made);
}

int HcclCommInitRootInfoConfig(unsigned size, const char *root, unsigned rank, void *,
                               Communicator **made) {
    return make_communicator(root, rank, size, made);
}

// The table is not parsed, so this shows nothing of what HCCL accepts.
int HcclCommInitClusterInfoConfig(const char *table, unsigned rank, void *, Communicator **made) {
    if (access(table, R_OK) != 0) return HCCL_BAD_PARAMETER;
    fprintf(stderr, "stand-in: rank %u of %s\n", rank, table);
    return make_communicator("table", rank, atoi(getenv("WORLD_SIZE")), made);
}

int HcclCreateSubCommConfig(Communicator **, unsigned size, uint32_t *, uint64_t id, unsigned rank,
                            void *, Communicator **made) {
    return make_communicator("part" + std::to_string(id), rank, size, made);
}

uint32_t HcclGetCommConfigCapability() { return 16; }

int HcclGetCommAsyncError(Communicator *, int *error) {
    *error = SUCCESS;
    return SUCCESS;
}

int HcclGetCommName(Communicator *group, char *name) {
    strcpy(name, group->name.c_str());
    return SUCCESS;
}

// Only floats are added up. With any other type, the ranks just wait for each other.
int HcclAllReduce(const char *input, float *output, uint64_t count, int type, int,
                  Communicator *group, void *) {
    unsigned collective = group->collectives++;
    size_t floats = type == HCCL_FLOAT32 ? count : 0;
    queue().push([=] { sum(*group, collective, input, output, floats); });
    return SUCCESS;
}
}
