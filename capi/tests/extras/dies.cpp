// Dies on a thread that makes no call to us. It never names pthread_create: libstdc++ does.

#include <stdexcept>
#include <string>
#include <thread>
#include <unwind-cursor.h>

namespace shop {
struct OutOfStock : std::runtime_error {
    using std::runtime_error::runtime_error;
};
}

static volatile bool goes_on = true;

static void recurse() {
    volatile char frame[200] = {};
    if (goes_on) recurse();
    frame[1] = frame[0];
}

int main(int, char **arguments) {
    int status = 0;
    std::thread([&] { status = unwind_cursor_install_crash_handler_with(nullptr, nullptr); }).join();
    if (status != 0) return 1;
    std::string way = arguments[1];
    if (way == "overflow") std::thread(recurse).join();
    if (way == "main-overflow") recurse();
    if (way == "throw") std::thread([] { throw shop::OutOfStock("no tea"); }).join();
}
