// Something for a compiler to do: the standard library's templates.

#include <algorithm>
#include <map>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

template <typename Key> std::string summary(std::vector<Key> keys) {
    std::map<Key, std::vector<std::string>> groups;
    std::unordered_map<Key, int> counts;
    std::stable_sort(keys.begin(), keys.end());
    for (const Key &key : keys) groups[key].push_back(std::to_string(++counts[key]));
    std::ostringstream out;
    for (const auto &[key, group] : groups) out << key << ' ' << group.back() << '\n';
    return out.str();
}

template std::string summary(std::vector<int>);
template std::string summary(std::vector<double>);
template std::string summary(std::vector<std::string>);
