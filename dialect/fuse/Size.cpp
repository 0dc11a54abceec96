#include "dialect/fuse/Size.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <tuple>

using namespace tilefuse::fuse;

/// Repeated squaring doubles a formula with each op. Real ones have a few
/// parts.
constexpr unsigned maxLength = 4096;

/// A dimension, or an operation that polynomials cannot express.
struct Size::Factor {
  Kind kind;
  unsigned argument = 0;
  unsigned axis = 0;
  Size lhs = 0;
  Size rhs = 0;
};

Size::Size(int64_t constant) {
  if (constant != 0)
    terms.push_back({constant, {}});
}

Size Size::overflowed() {
  Size size;
  size.tooLarge = true;
  return size;
}

Size Size::fromFactor(Factor factor) {
  if (factor.lhs.tooLarge || factor.rhs.tooLarge)
    return overflowed();
  return fromTerms({{1, {std::make_shared<const Factor>(std::move(factor))}}});
}

Size Size::fromTerms(Terms terms) {
  llvm::sort(terms, [](const Term &lhs, const Term &rhs) {
    return compareProducts(lhs, rhs) < 0;
  });
  Size sum;
  for (Term &term : terms) {
    if (sum.terms.empty() || compareProducts(sum.terms.back(), term) != 0) {
      sum.terms.push_back(std::move(term));
      continue;
    }
    int64_t &coefficient = sum.terms.back().coefficient;
    if (llvm::AddOverflow(coefficient, term.coefficient, coefficient))
      return overflowed();
  }
  llvm::erase_if(sum.terms,
                 [](const Term &term) { return term.coefficient == 0; });
  for (const Term &term : sum.terms)
    for (const auto &factor : term.factors)
      sum.length += 1 + factor->lhs.length + factor->rhs.length;
  return sum.length > maxLength ? overflowed() : sum;
}

std::strong_ordering Size::compareFactors(const Factor &lhs,
                                          const Factor &rhs) {
  if (&lhs == &rhs)
    return std::strong_ordering::equal;
  return std::tie(lhs.kind, lhs.argument, lhs.axis, lhs.lhs, lhs.rhs) <=>
         std::tie(rhs.kind, rhs.argument, rhs.axis, rhs.lhs, rhs.rhs);
}

std::strong_ordering Size::compareProducts(const Term &lhs, const Term &rhs) {
  // Longer products sort first, which leaves the constant term last.
  if (lhs.factors.size() != rhs.factors.size())
    return rhs.factors.size() <=> lhs.factors.size();
  for (auto [left, right] : llvm::zip(lhs.factors, rhs.factors))
    if (auto order = compareFactors(*left, *right); order != 0)
      return order;
  return std::strong_ordering::equal;
}

std::strong_ordering Size::operator<=>(const Size &other) const {
  for (auto [left, right] : llvm::zip(terms, other.terms)) {
    if (auto order = compareProducts(left, right); order != 0)
      return order;
    if (left.coefficient != right.coefficient)
      return left.coefficient <=> right.coefficient;
  }
  return std::pair(terms.size(), tooLarge) <=>
         std::pair(other.terms.size(), other.tooLarge);
}

Size Size::dimension(unsigned argument, unsigned axis) {
  return fromFactor(
      {.kind = Kind::Dimension, .argument = argument, .axis = axis});
}

Size Size::min(const Size &lhs, const Size &rhs) {
  if (std::optional<int64_t> difference = (lhs - rhs).getConstant())
    return *difference < 0 ? lhs : rhs;
  auto [first, second] = std::minmax(lhs, rhs);
  return fromFactor({.kind = Kind::Min, .lhs = first, .rhs = second});
}

Size Size::max(const Size &lhs, const Size &rhs) {
  if (std::optional<int64_t> difference = (lhs - rhs).getConstant())
    return *difference < 0 ? rhs : lhs;
  auto [first, second] = std::minmax(lhs, rhs);
  return fromFactor({.kind = Kind::Max, .lhs = first, .rhs = second});
}

Size Size::product(llvm::ArrayRef<Size> sizes) {
  Size result = 1;
  for (const Size &size : sizes)
    result = result * size;
  return result;
}

Size Size::operator+(const Size &other) const {
  if (tooLarge || other.tooLarge)
    return overflowed();
  if (terms.empty())
    return other;
  Terms all = terms;
  llvm::append_range(all, other.terms);
  return fromTerms(std::move(all));
}

Size Size::operator-(const Size &other) const { return *this + other * -1; }

Size Size::operator*(const Size &other) const {
  if (tooLarge || other.tooLarge ||
      terms.size() * other.terms.size() > maxLength)
    return overflowed();
  if (getConstant() == 1)
    return other;
  Terms all;
  for (const Term &left : terms) {
    for (const Term &right : other.terms) {
      Term &term = all.emplace_back(left);
      if (llvm::MulOverflow(left.coefficient, right.coefficient,
                            term.coefficient))
        return overflowed();
      llvm::append_range(term.factors, right.factors);
      llvm::sort(term.factors, [](const auto &lhs, const auto &rhs) {
        return compareFactors(*lhs, *rhs) < 0;
      });
    }
  }
  return fromTerms(std::move(all));
}

Size Size::floorDiv(int64_t divisor) const {
  if (tooLarge)
    return overflowed();
  Terms quotient;
  Terms remainder;
  for (const Term &term : terms) {
    if (term.coefficient % divisor == 0)
      quotient.push_back({term.coefficient / divisor, term.factors});
    else
      remainder.push_back(term);
  }
  Size rest = fromTerms(std::move(remainder));
  if (std::optional<int64_t> constant = rest.getConstant())
    rest = llvm::divideFloorSigned(*constant, divisor);
  else
    rest = fromFactor({.kind = Kind::FloorDivide, .lhs = rest, .rhs = divisor});
  return fromTerms(std::move(quotient)) + rest;
}

Size Size::ceilDiv(int64_t divisor) const {
  return (*this + (divisor - 1)).floorDiv(divisor);
}

std::optional<Size> Size::divideExactly(const Size &divisor) const {
  if (tooLarge || divisor.terms.size() != 1 ||
      divisor.terms.front().coefficient < 0)
    return std::nullopt;
  const Term &product = divisor.terms.front();
  Terms quotient = terms;
  for (Term &term : quotient) {
    if (term.coefficient % product.coefficient != 0)
      return std::nullopt;
    term.coefficient /= product.coefficient;
    for (const auto &wanted : product.factors) {
      auto found = llvm::find_if(term.factors, [&](const auto &factor) {
        return compareFactors(*factor, *wanted) == 0;
      });
      if (found == term.factors.end())
        return std::nullopt;
      term.factors.erase(found);
    }
  }
  return fromTerms(std::move(quotient));
}

Size::Kind Size::getKind() const {
  if (terms.size() > 1)
    return Kind::Add;
  if (terms.empty() || terms.front().factors.empty())
    return Kind::Constant;
  const Term &term = terms.front();
  if (term.coefficient != 1 || term.factors.size() > 1)
    return Kind::Multiply;
  return term.factors.front()->kind;
}

std::optional<int64_t> Size::getConstant() const {
  if (tooLarge || getKind() != Kind::Constant)
    return std::nullopt;
  return terms.empty() ? 0 : terms.front().coefficient;
}

unsigned Size::getArgument() const {
  return terms.front().factors.front()->argument;
}

unsigned Size::getAxis() const { return terms.front().factors.front()->axis; }

// A sum splits off its last term. A product splits off its coefficient, or else
// its last factor.
Size Size::getLhs() const {
  if (getKind() == Kind::Add)
    return fromTerms(Terms(llvm::ArrayRef(terms).drop_back()));
  const Term &term = terms.front();
  if (getKind() != Kind::Multiply)
    return term.factors.front()->lhs;
  llvm::ArrayRef factors(term.factors);
  return fromTerms(
      {{1, term.coefficient == 1 ? factors.drop_back() : factors}});
}

Size Size::getRhs() const {
  if (getKind() == Kind::Add)
    return fromTerms({terms.back()});
  const Term &term = terms.front();
  if (getKind() != Kind::Multiply)
    return term.factors.front()->rhs;
  return term.coefficient == 1 ? fromTerms({{1, {term.factors.back()}}})
                               : Size(term.coefficient);
}

bool Size::isNeverNegative() const {
  switch (getKind()) {
  case Kind::Constant:
    return !tooLarge && getConstant() >= 0;
  case Kind::Dimension:
    return true;
  case Kind::Max:
    return getLhs().isNeverNegative() || getRhs().isNeverNegative();
  default:
    return getLhs().isNeverNegative() && getRhs().isNeverNegative();
  }
}

Size Size::substitute(
    llvm::function_ref<Size(unsigned, unsigned)> value) const {
  auto substituteFactor = [&](const Factor &factor) {
    if (factor.kind == Kind::Dimension)
      return value(factor.argument, factor.axis);
    Size lhs = factor.lhs.substitute(value);
    if (factor.kind == Kind::FloorDivide)
      return lhs.floorDiv(factor.rhs.terms.front().coefficient);
    Size rhs = factor.rhs.substitute(value);
    return factor.kind == Kind::Min ? min(lhs, rhs) : max(lhs, rhs);
  };
  Size sum = tooLarge ? overflowed() : Size(0);
  for (const Term &term : terms) {
    Size product = term.coefficient;
    for (const auto &factor : term.factors)
      product = product * substituteFactor(*factor);
    sum = sum + product;
  }
  return sum;
}

std::string Size::str(llvm::ArrayRef<std::string> names) const {
  auto grouped = [&](const Size &size) {
    bool bindsLoosely =
        size.getKind() == Kind::Add || size.getKind() == Kind::FloorDivide;
    return bindsLoosely ? "(" + size.str(names) + ")" : size.str(names);
  };
  switch (getKind()) {
  case Kind::Constant:
    return std::to_string(getConstant().value_or(0));
  case Kind::Dimension:
    return llvm::formatv("{0}.shape[{1}]", names[getArgument()], getAxis());
  case Kind::Add:
    if (terms.back().coefficient < 0)
      return getLhs().str(names) + " - " + (getRhs() * -1).str(names);
    return getLhs().str(names) + " + " + getRhs().str(names);
  case Kind::Multiply:
    return grouped(getLhs()) + " * " + grouped(getRhs());
  case Kind::FloorDivide:
    return grouped(getLhs()) + " / " + grouped(getRhs());
  case Kind::Min:
  case Kind::Max:
    return llvm::formatv("{0}({1}, {2})",
                         getKind() == Kind::Min ? "min" : "max",
                         getLhs().str(names), getRhs().str(names));
  }
  llvm_unreachable("unknown kind of size");
}
