#pragma once

#include <type_traits>

#include "kernel/ir.hpp"

namespace strop::kernel {

/// Calls `visit` with the form of each statement in turn, and of those inside it. The block may be const.
template <class Statements, class Visit>
void for_each_form(Statements& block, const Visit& visit) {
  for (auto& statement : block) {
    std::visit(
        [&](auto& form) {
          visit(form);
          if constexpr (requires { form.body; }) for_each_form(form.body, visit);
        },
        statement.form);
  }
}

/// Whether `holds` for some statement of the form `Wanted`, at any depth.
template <class Wanted, class Holds>
bool any_form(const Block& block, const Holds& holds) {
  bool found = false;
  for_each_form(block, [&]<class Form>([[maybe_unused]] const Form& form) {
    if constexpr (std::is_same_v<Form, Wanted>) found = found || holds(form);
  });
  return found;
}

template <class Wanted>
bool any_form(const Block& block) {
  return any_form<Wanted>(block, [](const Wanted& /*form*/) { return true; });
}

/// Calls `visit` with the buffer and the offset of each access.
template <class Statements, class Visit>
void for_each_place(Statements& block, const Visit& visit) {
  for_each_form(block, [&]([[maybe_unused]] auto& form) {
    if constexpr (requires { form.buffer; }) visit(form.buffer, form.offset);
    if constexpr (requires { form.places; }) {
      for (auto& place : form.places) visit(place.buffer, place.offset);
    }
  });
}

/// Calls `visit` with each index that the statements read.
template <class Statements, class Visit>
void for_each_index(Statements& block, const Visit& visit) {
  for_each_form(block, [&]([[maybe_unused]] auto& form) {
    if constexpr (requires { form.index; }) visit(form.index);
    if constexpr (requires { form.offset; }) visit(form.offset);
    if constexpr (requires { form.places; }) {
      for (auto& place : form.places) visit(place.offset);
    }
    if constexpr (requires { form.begin; }) {
      visit(form.begin);
      visit(form.end);
    }
    if constexpr (requires { form.condition; }) {
      for (auto& index : form.condition.non_negative) visit(index);
    }
  });
}

}  // namespace strop::kernel
