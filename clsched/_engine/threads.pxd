# Threads, time, and a bell to sleep on. None of it touches Python.

from libc.stdint cimport uint64_t

cdef extern from * nogil:
    """
    #include <atomic>
    #include <chrono>
    #include <condition_variable>
    #include <cstdint>
    #include <mutex>
    #include <thread>

    namespace clsched {
    struct Bell {
        uint64_t listen() {
            listeners++;
            std::lock_guard<std::mutex> held(lock);
            return rings;
        }
        void sleep(uint64_t heard, double seconds) {
            std::unique_lock<std::mutex> held(lock);
            rung.wait_for(held, std::chrono::duration<double>(seconds), [&] { return rings != heard; });
        }
        void leave() { listeners--; }
        void ring() {
            if (!listeners.load()) return;
            { std::lock_guard<std::mutex> held(lock); rings++; }
            rung.notify_all();
        }
      private:
        std::mutex lock;
        std::condition_variable rung;
        std::atomic<int> listeners{0};
        uint64_t rings = 0;
    };
    inline double now() {
        return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
    }
    inline void prefetch_to_write(const void *start, size_t size) {
        for (uintptr_t at = (uintptr_t)start & ~(uintptr_t)63; at < (uintptr_t)start + size; at += 64) {
    #if defined(__x86_64__) && defined(__GNUC__)
            asm volatile("prefetchw (%0)" : : "r"(at));  // the builtin would need a compiler flag to ask for writing
    #elif defined(__GNUC__)
            __builtin_prefetch((void *)at, 1);
    #endif
        }
    }
    inline void relax() {
    #if defined(__x86_64__) && defined(__GNUC__)
        for (int turn = 0; turn < 8; turn++) __builtin_ia32_pause();
    #endif
    }
    }
    """

    # A sleeper listens, checks its condition, sleeps if that is false, and leaves. So no ring is missed.
    cdef cppclass Bell "clsched::Bell":
        uint64_t listen()
        void sleep(uint64_t heard, double seconds)
        void leave()
        void ring()  # costs nothing while nobody listens

    cdef cppclass Thread "std::thread":
        Thread(void (*run)(void *) noexcept nogil, void *argument) except +
        void join()

    cdef cppclass Mutex "std::mutex":
        void lock()
        void unlock()

    double now "clsched::now"()  # seconds
    void prefetch_to_write "clsched::prefetch_to_write"(const void *start, size_t size)  # any address is safe
    void relax "clsched::relax"()  # one turn of a spin
    void offer_core "std::this_thread::yield"()  # returns at once unless another thread is waiting for this core
